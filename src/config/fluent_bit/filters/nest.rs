use super::{condition, fields};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Vec<Map> {
    let (operation, wildcards) = (section.required("operation"), section.all("wildcard"));
    // Either name serves either operation.
    let key =
        section.entries(&["nest_under", "nested_under"]).pop().map(|(_, key)| fields::key(&key));
    let (added, removed) = (section.text("add_prefix"), section.text("remove_prefix"));
    if let Some((_, removed)) = added.as_ref().zip(removed.as_ref()) {
        section.report.error(&removed.span, "`add_prefix` and `remove_prefix` exclude each other");
    }
    let settings = section.map().maybe("if", condition::lower(section));
    let (Some(operation), Some(key)) = (operation, key.clone()) else {
        if key.is_none() {
            section.report.error(&section.span, "expected `nest_under` or `nested_under`");
        }
        return Vec::new();
    };
    let settings = match operation.value.as_str() {
        "nest" if wildcards.is_empty() => return fields::no_steps(section),
        "nest" => {
            let selectors: Vec<_> =
                wildcards.iter().map(|key| fields::wildcard(key, false)).collect();
            settings.with("fields", selectors).with("under", key)
        }
        "lift" => {
            if let Some(wildcard) = wildcards.first() {
                let notice = "as in Fluent Bit, `lift` takes every key, whatever `wildcard` says";
                section.report.notice(&wildcard.span, notice);
            }
            settings.with("field", key)
        }
        _ => {
            section.report.error(&operation.span, "expected nest or lift");
            return Vec::new();
        }
    };
    // Fluent Bit repeats a key that exists, and its outputs then write the last value.
    let settings = settings.with("overwrite", true);
    vec![
        settings.maybe("add_prefix", added).maybe("remove_prefix", removed).under(&operation.value),
    ]
}
