//! Filters and processors. Any filter can stand among an input's or an output's processors.

mod condition;
mod content_modifier;
pub mod fields;
mod grep;
mod kubernetes;
mod log_to_metrics;
mod lua;
mod modify;
mod multiline;
mod nest;
mod parser;
mod record_modifier;
mod rewrite_tag;
mod stdout;
mod throttle;
mod type_converter;

pub use self::multiline::join_lines;
use super::document::Kind;
use super::section::Section;
use super::{Context, matching};
use crate::config::build::Map;

/// Gives the plugin's steps, each without its `match`. After an error it may give none.
type Lower = fn(&mut Section<'_>, &mut Context<'_>) -> Vec<Map>;

const PLUGINS: &[(&str, Lower)] = &[
    ("content_modifier", content_modifier::lower),
    ("grep", grep::lower),
    ("kubernetes", kubernetes::lower),
    ("log_to_metrics", log_to_metrics::lower),
    ("logweir", |section, _| crate::config::own_step::lower(section)),
    ("lua", lua::lower),
    ("modify", modify::lower),
    ("multiline", multiline::lower),
    ("nest", nest::lower),
    ("parser", parser::lower),
    ("record_modifier", record_modifier::lower),
    ("rewrite_tag", rewrite_tag::lower),
    ("stdout", stdout::lower),
    ("throttle", throttle::lower),
    ("type_converter", type_converter::lower),
];

pub fn lower_all(context: &mut Context<'_>) -> Vec<Map> {
    let mut steps = Vec::new();
    for mut section in context.sections(Kind::Filter) {
        let pattern = matching::pattern(&mut section);
        if pattern.is_none() {
            section.report.error(&section.span, "this filter needs `match` or `match_regex`");
        }
        let start = section.map().maybe("match", pattern);
        steps.extend(
            lower("filter", section, context).into_iter().map(|step| start.clone().and(step)),
        );
    }
    steps
}

pub fn lower_processors(owner: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let mut steps = Vec::new();
    for (_, node) in owner.nodes(&["processors"]) {
        let Some(mut signals) = owner.nested(&node) else { continue };
        for (_, node) in signals.nodes(&["logs"]) {
            let Some(mut section) = owner.nested(&node) else { continue };
            for (key, _) in section.nodes(&["match", "match_regex"]) {
                section.report.notice(
                    &key.span,
                    "as in Fluent Bit, a processor gets every record, whatever this says",
                );
            }
            steps.extend(lower("processor", section, context));
        }
        signals.ignore(&["metrics", "traces"]);
        signals.finish();
    }
    steps
}

fn lower(what: &str, mut section: Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let Some((_, lower)) = section.plugin(what, PLUGINS) else { return Vec::new() };
    let (alias, on_error) =
        (section.text("alias"), section.choice("on_error", &["dead_letter", "pass"]));
    let mut steps = lower(&mut section, context);
    if let Some((first, alias)) = steps.first_mut().zip(alias) {
        first.add("name", alias.map(|alias| context.step_names.reserve(&alias)));
    }
    section.ignore(&["log_level", "log_suppress_interval"]);
    section.finish();
    let can_fail = |step: &Map| !step.has("copy_to") && !step.has("drop");
    steps
        .into_iter()
        .map(|step| if can_fail(&step) { step.maybe("on_error", on_error) } else { step })
        .collect()
}
