//! The same file and input give the same metrics as Fluent Bit 5.1.1's `prometheus_exporter`.

use std::process::Command;

use crate::support::environment::peer;
use crate::support::same_metrics::MetricsCase;

const CASE: MetricsCase = MetricsCase {
    folder: "fluent_bit/metrics",
    recording: "fluent-bit.txt",
    tag: "app",
    // The input is one frame, so each metric that shows is complete.
    is_complete: |lines| {
        let metrics = include_str!("metrics/pipeline.conf").matches("metric_description").count();
        lines.iter().filter(|line| line.starts_with("# TYPE")).count() == metrics
    },
};

#[test]
fn the_filter_gives_the_metrics_that_fluent_bit_gave_also_once_it_is_converted() {
    CASE.check_logweir();
}

#[test]
fn the_recorded_metrics_are_what_fluent_bit_gives() {
    let Some(program) = peer("FLUENT_BIT") else { return };
    CASE.check_recording(Command::new(program));
}
