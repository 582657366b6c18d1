//! The source `sample`, which old files call `dummy`.

use serde_json::Value;

use super::Lowered;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Option<Lowered> {
    let written = section.text("dummy");
    let written = written.unwrap_or_else(|| section.text_or("sample", r#"{"message":"sample"}"#));
    let records = written.map(|text| match serde_json::from_str(&text) {
        Ok(Value::Array(records)) => records.iter().map(Value::to_string).collect(),
        _ => vec![text],
    });
    let [rate, size] = ["rate", "size"].map(|key| section.integer(key).map_or(1, |it| it.value));
    section.ignore(&["suspend"]);
    section.refuse(&["<storage>"], "the count starts at zero with each start");
    let settings = section
        .map()
        .with("records", records)
        .with("per_second", rate.saturating_mul(size))
        .maybe("count_key", section.text("auto_increment_key"))
        .with("tag", section.required("tag")?);
    Some(Lowered { component: settings.under("generate"), steps: Vec::new() })
}
