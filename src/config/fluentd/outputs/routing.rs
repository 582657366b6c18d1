//! The outputs `null`, `relabel`, `retag` and `route`.

use super::Retag;
use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section};
use crate::config::fluentd::tag_pattern::tag_pattern;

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

pub fn retag(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let [tag, remove_prefix, add_prefix] =
        ["tag", "remove_prefix", "add_prefix"].map(|key| section.text(key));
    let route = context.emit_route(section);
    vec![Retag { tag, remove_prefix, add_prefix }.step(&section.span, route)]
}

/// The first `<route>` that fits takes a record, unless it says `copy`.
pub fn route(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    // Changes of tag are limited in number, so none is made that changes nothing.
    let onward = |section: &mut Section<'_>, route| match ["remove_tag_prefix", "add_tag_prefix"]
        .map(|key| section.text(key))
    {
        [None, None] => section.map().with("to", route),
        [remove_prefix, add_prefix] => {
            Retag { tag: None, remove_prefix, add_prefix }.step(&section.span, route)
        }
    };
    let (name, mut steps) = (format!("{}.route", context.route), Vec::new());
    let mut is_open = true;
    for Child { argument, mut section, .. } in section.children("route") {
        let route = context.emit_route(&mut section);
        let mut way = vec![onward(&mut section, route)];
        super::close(&mut way, &section.span);
        let way = context.add_route(&name, way);
        let pattern = tag_pattern(argument, |span, slip| section.report.warning(span, slip));
        let copies = section.is_on("copy");
        let takes_all = !copies && pattern.value == "**";
        if pattern.value.contains(' ') {
            section.report.warning(
                &pattern.span,
                "as in Fluentd, no tag fits this; write {a,b} for alternatives",
            );
        } else if is_open {
            steps.push(
                section
                    .map()
                    .with("match", pattern)
                    .with(if copies { "copy_to" } else { "to" }, way),
            );
        }
        is_open &= !takes_all;
        section.finish_with_warnings();
    }
    steps.extend(is_open.then(|| section.map().with("drop", true)));
    section.ignore(&["match_cache_size", "tag_cache_size"]);
    let choice = context.add_route(&name, steps);
    vec![onward(section, choice)]
}
