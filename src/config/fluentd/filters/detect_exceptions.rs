//! `detect_exceptions`, which is an output in Fluentd, and here a filter too.

use std::time::Duration;

use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::outputs::Retag;
use crate::config::fluentd::section::Section;

/// Without `multiline_flush_interval`, Fluentd keeps a trace until its stream has another line.
const USUAL_WAIT: Duration = Duration::from_secs(60);
/// Stands in for no limit.
const MOST_LINES: u64 = 1_000_000;

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    section
        .refuse(&["remove_tag_prefix"], "a filter keeps the tag, so leave it out or write <match>");
    joining(section).into_iter().collect()
}

pub fn lower_output(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let route = context.emit_route(section);
    // With the same tag in the same label, a record would come back here.
    let remove_prefix = match route == context.route {
        true => section.required("remove_tag_prefix"),
        false => section.text("remove_tag_prefix"),
    };
    let retag = Retag { remove_prefix, ..Retag::default() }.step(&section.span, route);
    joining(section).into_iter().chain([retag]).collect()
}

/// `None` if a record may have just one line.
fn joining(section: &mut Section<'_>) -> Option<Map> {
    let fields = match section.text("message") {
        Some(key) => vec![build::key(&key).value],
        None => vec!["message".to_owned(), "log".to_owned()],
    };
    let mut languages = section.list("languages").unwrap_or_default();
    languages.iter_mut().for_each(|language| language.value.make_ascii_lowercase());
    let parser = match build::single_or_list(languages) {
        Some(languages) => section.map().with("exceptions", languages),
        None => section.map().with("exceptions", "all"),
    };
    let (separator_key, separator) = if section.is_on("force_line_breaks") {
        ("separator_if_missing", "\n")
    } else {
        ("separator", "")
    };
    let lines = section.integer("max_lines").map_or(1000, |lines| lines.value);
    let bytes = section.integer("max_bytes").filter(|bytes| bytes.value > 0);
    let timeout =
        section.period("multiline_flush_interval").map_or(USUAL_WAIT, |period| period.value);
    let settings = section
        .map()
        .maybe("field", build::single_or_list(fields))
        .with("parsers", vec![parser])
        .with(separator_key, separator)
        .maybe("stream", section.text("stream").map(|key| build::key(&key)))
        // The plugin looks at its clock once a second.
        .with("timeout", timeout.max(Duration::from_secs(1)))
        .with("max_lines", if lines == 0 { MOST_LINES } else { lines })
        .maybe("max_size", bytes.map(|bytes| bytes.map(|most| most.saturating_add(1))));
    (lines != 1).then(|| settings.under("multiline"))
}
