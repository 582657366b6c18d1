//! The outputs `null` and `relabel`.

use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

pub fn null(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    section.ignore(&["never_flush", "<buffer>"]);
    vec![section.map().with("drop", true)]
}

pub fn relabel(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    if section.peek("@label").is_none() {
        section.required("@label");
    }
    context
        .label(section, "@label")
        .map(|route| section.map().with("to", route))
        .into_iter()
        .collect()
}
