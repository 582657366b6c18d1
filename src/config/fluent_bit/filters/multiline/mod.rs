//! The `multiline` filter.

mod definition;

use super::fields;
use crate::config::MAIN_ROUTE;
use crate::config::build::{self, IntoNode, Map};
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::document::Kind;
use crate::config::fluent_bit::section::{Section, Text};
use crate::settings::{Content, Node, no_such};

/// Fluent Bit's names, and logweir's.
const BUILT_IN: [(&str, &str); 6] = [
    ("java", "java"),
    ("python", "fluent_bit_python"),
    ("go", "go"),
    ("ruby", "ruby"),
    ("cri", "cri_file"),
    ("docker", "docker_file"),
];

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    let is_partial =
        section.choice("mode", &["parser", "partial_message"]) == Some("partial_message");
    let is_buffered = section.flag("buffer") != Some(false);
    let (lists, wait) = (section.all("multiline.parser"), section.text("flush_ms"));
    section.ignore(&["emitter_*", "debug_flush"]);

    let key = "multiline.key_content";
    let field = if is_partial { section.required(key) } else { section.text(key) };
    let parsers = if is_partial {
        if let Some(list) = lists.first() {
            section.report.notice(&list.span, "the mode partial_message uses no parser");
        }
        if !is_buffered {
            section.report.error(&section.span, "the mode partial_message needs `buffer` on");
        }
        vec!["docker_driver".into_node(&section.span)]
    } else {
        if lists.is_empty() {
            section.report.error(&section.span, "the key `multiline.parser` is missing");
        }
        let names = lists.iter().flat_map(|list| list.items(","));
        names.filter_map(|name| parser(&name, field.as_ref(), section, context)).collect()
    };
    if parsers.is_empty() {
        return Vec::new();
    }

    let mut settings = section
        .map()
        .maybe("field", field.as_ref().map(build::key))
        .with("parsers", parsers)
        .maybe("max_size", size_limit(context));
    if !is_buffered {
        return vec![settings.with("across_frames", false).under("multiline")];
    }
    if let Some(wait) = wait {
        let number = section.checked(wait.clone().into_node(&wait.span).parse::<u32>());
        settings =
            settings.maybe("timeout", number.map(|number| wait.map(|_| format!("{number}ms"))));
    }
    // Its emitter sends records through all filters again. Pieces that are complete in time go on in
    // place, as all that a processor joins does.
    if follows_other_filters(section, context) {
        settings.add(if is_partial { "timeout_route" } else { "route" }, MAIN_ROUTE);
    }
    vec![settings.under("multiline")]
}

/// The steps for the `multiline.parser` of a `tail` input, whose lines are the field `key`.
pub fn join_lines(
    lists: &[Text],
    key: &Text,
    stream_key: &Text,
    kept: Vec<Text>,
    section: &Section<'_>,
    context: &Context<'_>,
) -> Vec<Map> {
    let names = lists.iter().flat_map(|list| list.items(","));
    let parsers =
        Vec::from_iter(names.filter_map(|name| parser(&name, Some(key), section, context)));
    if parsers.is_empty() {
        return Vec::new();
    }
    // There, parsers with rules end each record with a line break.
    let has_rules = |parser: &Node| match &parser.content {
        Content::Map(members) => members.iter().any(|(key, _)| key.text() == Some("rules")),
        _ => parser.text().is_some_and(|name| !name.ends_with("_file")),
    };
    let ending = parsers.iter().all(has_rules).then(|| {
        let field = build::key_under("$", key);
        let rule =
            fields::rule("set", &field, field.clone().map(|field| format!("${{{field}}}\n")));
        section.map().with("rules", vec![rule]).under("modify")
    });
    let settings = section
        .map()
        .with("field", build::key(key))
        .with("parsers", parsers)
        .with("stream", vec![build::key(stream_key)])
        .unless_empty("keep", kept)
        .maybe("max_size", size_limit(context));
    [settings.under("multiline")].into_iter().chain(ending).collect()
}

fn follows_other_filters(section: &Section<'_>, context: &Context<'_>) -> bool {
    let own = section.span.to_string();
    context.document.blocks(Kind::Filter).skip(1).any(|block| block.span.to_string() == own)
}

/// `None` also for one that takes no line in Fluent Bit.
fn parser(
    name: &Text,
    field: Option<&Text>,
    filter: &Section<'_>,
    context: &Context<'_>,
) -> Option<Node> {
    let is_named = |known: &str| known.eq_ignore_ascii_case(&name.value);
    if let Some((_, own)) = BUILT_IN.iter().find(|(known, _)| is_named(known)) {
        let is_file = own.ends_with("_file");
        let works = field.map_or(is_file, |field| !is_file || field.value == "log");
        if !works {
            let advice = if is_file {
                "`multiline.key_content` is `log`"
            } else {
                "`multiline.key_content` is set"
            };
            filter.report.notice(&name.span, format!("this parser joins nothing unless {advice}"));
        }
        return works.then(|| own.into_node(&name.span));
    }
    let mut known: Vec<_> = BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).collect();
    for mut section in context.sections(Kind::MultilineParser) {
        let Some(own) = section.text("name") else { continue };
        if is_named(&own.value) {
            return definition::lower(section, field.is_some())
                .map(|map| map.into_node(&name.span));
        }
        known.push(own.value);
    }
    filter.report.error(&name.span, no_such("multiline parser", &name.value, &known));
    None
}

/// The service's `multiline_buffer_limit`. Its units are binary, and zero lifts the limit.
fn size_limit(context: &Context<'_>) -> Option<Text> {
    let mut services = context.sections(Kind::Service);
    let limit =
        services.iter_mut().rev().find_map(|service| service.text("multiline_buffer_limit"))?;
    Some(limit.map(|text| match text.to_uppercase().trim_end_matches('B') {
        "0" | "FALSE" => "1GiB".to_owned(),
        size if size.ends_with(['K', 'M', 'G']) => format!("{size}iB"),
        _ => text,
    }))
}
