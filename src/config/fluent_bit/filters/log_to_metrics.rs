use crate::config::build::Map;
use crate::config::fluent_bit::document::Kind;
use crate::config::fluent_bit::section::{Section, Text};
use crate::config::fluent_bit::{Context, accessor};

const KUBERNETES_LABELS: [&str; 5] =
    ["namespace_name", "pod_name", "container_name", "docker_id", "pod_id"];

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let mode = section.choice("metric_mode", &["counter", "gauge", "histogram"]);
    let mode = mode.unwrap_or("counter");
    let mut settings = section
        .map()
        .with("name", name(section, mode))
        .with("type", mode)
        .maybe("help", section.required("metric_description"));
    if mode != "counter" {
        let field = section.required("value_field");
        settings = settings.maybe("value", field.and_then(|text| accessor::field(section, &text)));
    }
    if mode == "histogram" {
        settings = settings.unless_empty("buckets", section.all("bucket"));
    }
    let (labels, tests) = (labels(section), tests(section));
    let settings = settings
        .unless_empty("labels", labels)
        .unless_empty("if", tests)
        .maybe("max_series", section.text("max_series"))
        // Fluent Bit never forgets a series.
        .with("keep_idle", true)
        .maybe("discard", section.flag("discard_logs"));
    section.ignore(&["tag", "emitter_*", "flush_interval_*", "value_field", "bucket"]);
    note_missing_exporter(section, context);
    vec![settings.under("log_to_metrics")]
}

fn name(section: &mut Section<'_>, mode: &str) -> Text {
    // This one may be empty on purpose.
    let start = match section.all("metric_namespace").pop().map(|text| text.value) {
        Some(namespace) if namespace.is_empty() => namespace,
        Some(namespace) => namespace + "_",
        None => "log_metric_".to_owned(),
    };
    let subsystem = section.text_or("metric_subsystem", mode).value;
    section.text_or("metric_name", "a").map(|name| format!("{start}{subsystem}_{name}"))
}

fn labels(section: &mut Section<'_>) -> Map {
    let mut labels = section.map();
    if section.is_on("kubernetes_mode") {
        KUBERNETES_LABELS.iter().for_each(|name| labels.add(name, format!("$.kubernetes.{name}")));
    }
    for (key, text) in section.entries(&["label_field", "add_label"]) {
        let label = match key.value.as_str() {
            "add_label" => pair(section, &text, "a label's name and a key"),
            _ if text.value.starts_with('$') => {
                let advice = "this is no name for a label; write `add_label NAME ACCESSOR`";
                section.report.error(&text.span, advice);
                None
            }
            _ => Some([text.clone(), text]),
        };
        let Some([name, field]) = label else { continue };
        if labels.has(&name.value) {
            section.report.error(&name.span, format!("the label {:?} is named twice", name.value));
        } else if let Some(path) = accessor::field(section, &field) {
            let as_path =
                |key: String| if key.starts_with('$') { key } else { format!("$['{key}']") };
            labels.add(&name.value, path.map(as_path));
        }
    }
    labels
}

/// The first `regex` decides for every record that gets to it.
fn tests(section: &mut Section<'_>) -> Vec<Map> {
    let (mut tests, mut is_decided) = (Vec::new(), false);
    for (key, text) in section.entries(&["regex", "exclude"]) {
        if is_decided {
            let note = "as in Fluent Bit, a rule after the first `regex` has no effect";
            section.report.notice(&text.span, note);
        } else if let Some([field, pattern]) = pair(section, &text, "a key and a regex") {
            let test = Map::at(&text.span).maybe("field", accessor::field(section, &field));
            let test = test.with("type", "string").with("matches", pattern);
            is_decided = key.value == "regex";
            tests.push(if is_decided { test } else { test.under("not") });
        }
    }
    tests
}

/// A word and the rest. Quotes mean nothing to this plugin.
fn pair(section: &Section<'_>, text: &Text, expected: &str) -> Option<[Text; 2]> {
    let parts = text.value.split_once(' ').map(|(word, rest)| [word, rest.trim_start()]);
    let parts =
        section.checked(parts.ok_or_else(|| text.span.error(format!("expected {expected}"))));
    parts.map(|parts| parts.map(|part| text.span.text(part)))
}

fn note_missing_exporter(section: &Section<'_>, context: &Context<'_>) {
    let mut entries = context.document.blocks(Kind::Output).flat_map(|block| &block.entries);
    let is_exporter = |name: &str| name.eq_ignore_ascii_case("prometheus_exporter");
    if !entries.any(|(key, value)| key.value == "name" && value.text().is_some_and(is_exporter)) {
        section.report.notice(
            &section.span,
            "this metric is served at /metrics and goes to no output; \
             add a `prometheus_exporter` output, or run with --http",
        );
    }
}
