//! The same file and input give the same metrics as fluent-plugin-prometheus 2.2.2.

use std::process::Command;

use crate::support::environment::peer;
use crate::support::same_metrics::MetricsCase;

const CASE: MetricsCase = MetricsCase {
    folder: "fluentd/log_to_metrics",
    recording: "fluentd.txt",
    tag: "app.web.eu",
    is_complete: |lines| lines.iter().any(|it| it.starts_with("last_total") && it.ends_with(" 5")),
};

#[test]
fn the_plugins_give_the_metrics_that_fluentd_gave_also_once_they_are_converted() {
    CASE.check_logweir();
}

#[test]
fn the_recorded_metrics_are_what_fluentd_gives() {
    let Some(program) = peer("FLUENTD") else { return };
    let mut fluentd = Command::new(program);
    fluentd.arg("--no-supervisor");
    CASE.check_recording(fluentd);
}
