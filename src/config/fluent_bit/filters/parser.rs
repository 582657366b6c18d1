use crate::config::build::Map;
use crate::config::fluent_bit::section::Section;
use crate::config::fluent_bit::{Context, accessor, parsers};

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let (key, names) = (section.required("key_name"), section.all("parser"));
    let (preserve_key, reserve_data) =
        (section.is_on("preserve_key"), section.is_on("reserve_data"));
    section.ignore(&["unescape_key"]);
    if names.is_empty() {
        section.report.error(&section.span, "the key `parser` is missing");
    }
    let parsers: Vec<_> = names.iter().filter_map(|name| parsers::lower(name, context)).collect();
    let Some(key) = key else { return Vec::new() };
    // What a record accessor names stays or goes with the rest, whatever `preserve_key` says.
    let keep_field = if key.value.starts_with('$') { reserve_data } else { preserve_key };
    let settings = section
        .map()
        .maybe("field", accessor::field(section, &key))
        .with("parsers", parsers)
        .maybe("keep_field", keep_field.then_some(true))
        .maybe("keep_others", (!reserve_data).then_some(false))
        .maybe("on_clash", (reserve_data || keep_field).then_some("record_wins"));
    vec![settings.under("parse")]
}
