use crate::config::MAIN_ROUTE;
use crate::config::build::{IntoNode, Map};
use crate::config::fluent_bit::section::{Section, Text, words};
use crate::config::fluent_bit::{Context, accessor};
use crate::event::Regex;

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let written = section.all("rule");
    section.ignore(&["emitter_*"]);
    let rules: Vec<_> = written.iter().filter_map(|text| rule(section, text)).collect();
    let settings = section.map().with("rules", rules).with("once", true).with("only_text", true);
    vec![settings.under("rewrite_tag")]
}

fn rule(section: &Section<'_>, text: &Text) -> Option<Map> {
    let words = words(&text.value, 4).into_iter().map(|value| text.span.text(value));
    let Ok([field, pattern, tag, keep]) = <[Text; 4]>::try_from(words.collect::<Vec<_>>()) else {
        section.report.error(&text.span, "expected a key, a regex, a new tag, and true or false");
        return None;
    };
    let regex =
        section.checked(Regex::new(&pattern.value).map_err(|cause| text.span.error(cause)))?;
    let rule = Map::at(&text.span)
        .with("field", super::fields::accessed(section, &field)?)
        .with("pattern", pattern)
        .with("tag", accessor::template(section, &tag, regex.group_names().count(), "")?)
        .with("keep", section.checked(keep.into_node(&text.span).parse::<bool>())?);
    // Even with an unchanged tag, and from a processor, the record meets every filter.
    Some(rule.with("route", MAIN_ROUTE))
}
