//! The `<filter>` sections.

mod concat;
mod dedot;
pub mod detect_exceptions;
mod genid;
mod grep;
mod kubernetes_metadata;
pub mod parser;
pub(super) mod prometheus;
pub(super) mod record_modifier;
mod record_transformer;
pub mod rename_key;
mod stdout;
mod throttle;

use super::context::Context;
use super::section::Section;
use crate::config::build::Map;

/// Gives the plugin's steps, each without its `match`. After an error it may give none.
type Lower = fn(&mut Section<'_>, &mut Context) -> Vec<Map>;

const PLUGINS: &[(&str, Lower)] = &[
    ("elasticsearch_genid", genid::elasticsearch),
    ("opensearch_genid", genid::opensearch),
    ("concat", concat::lower),
    ("dedot", dedot::lower),
    ("detect_exceptions", detect_exceptions::lower),
    ("grep", grep::lower),
    ("kubernetes_metadata", kubernetes_metadata::lower),
    ("logweir", |section, _| crate::config::own_step::lower(section)),
    ("parser", parser::lower),
    ("rename_key", rename_key::lower),
    ("prometheus", prometheus::lower),
    ("record_modifier", record_modifier::lower),
    ("record_transformer", record_transformer::lower),
    ("stdout", stdout::lower),
    ("throttle", throttle::lower),
];

pub fn lower(mut section: Section<'_>, context: &mut Context) -> Vec<Map> {
    let advice = || {
        "leave it to a Fluentd that forwards here, or put a `lua` step in its place with `@type logweir`".to_owned()
    };
    let Some((plugin, lower)) = Context::plugin(&mut section, "filter", PLUGINS, advice) else {
        return Vec::new();
    };
    let mut steps = lower(&mut section, context);
    context.add_steps_of(plugin, &mut steps);
    section.finish_with_warnings();
    steps
}
