//! `<parse>` sections, as the parsers of a `parse` step or an input.

mod grok;
mod syslog;
mod values;

use self::values::Reading;
pub use self::values::zone;
use super::context::Context;
use super::section::{Child, Section, Text};
use crate::config::build::{IntoNode, Map};
use crate::settings::{Content, Node, suggestion};

/// What a `<parse>` section comes to.
pub struct Parsing {
    /// Its `@type`.
    pub kind: &'static str,
    /// To be tried in turn.
    pub parsers: Vec<Map>,
    /// `estimate_current_event`: whether a line without a time gets the present one.
    pub estimates_time: Option<bool>,
}

/// What a section's surroundings ask of its parsers.
#[derive(Clone, Copy, Default)]
struct Needs {
    /// Another parser gets the line if its time does not fit.
    time_must_fit: bool,
}

/// Gives the parsers without their `quirks`. After an error it may give none.
type Lower = fn(&mut Section<'_>, Needs, &Context) -> Vec<Map>;

const TYPES: &[(&str, Lower)] = &[
    ("apache", |section, needs, _| access_log(section, "apache", needs)),
    ("apache2", apache2),
    ("apache_error", |section, needs, _| stock(section, "apache_error", Reading::new(needs))),
    ("csv", csv),
    ("grok", |section, needs, context| grok::lower(section, false, needs, context)),
    ("json", json),
    ("logfmt", logfmt),
    ("ltsv", ltsv),
    ("multi_format", multi_format),
    ("multiline", multiline),
    ("multiline_grok", |section, needs, context| grok::lower(section, true, needs, context)),
    ("nginx", |section, needs, _| access_log(section, "nginx", needs)),
    ("none", |section, _, _| {
        vec![section.map().with("whole", section.text_or("message_key", "message"))]
    }),
    ("regexp", |section, needs, _| regexp(section, Reading::new(needs))),
    ("syslog", |section, _, _| vec![syslog::lower(section)]),
    ("tsv", tsv),
];

/// The keys that v0.12 has beside `format`, in place of a section.
const OLD_KEYS: &str = "types types_delimiter types_label_delimiter keys time_key time_format localtime utc \
    delimiter keep_time_key null_empty_string null_value_pattern json_parser label_delimiter format_firstline \
    message_key with_priority message_format rfc5424_time_format expression grok_pattern custom_pattern_path \
    grok_failure_key grok_name_key multiline_start_regexp <grok> <pattern>";

/// Takes a plugin's `<parse>` section, or else its `format` and the keys that go with that. `None`
/// means that it has neither, or follows an error.
pub fn take(owner: &mut Section<'_>, context: &Context) -> Option<Parsing> {
    owner.keys().iter().find(|key| matches!(key.as_str(), "<parse>" | "format"))?;
    lower(section_of(owner), context)
}

/// The section in either form. It is empty where the plugin has neither.
pub fn section_of<'d>(owner: &mut Section<'d>) -> Section<'d> {
    if let Some(Child { section, .. }) = owner.child("parse") {
        return section;
    }
    let numbered: Vec<_> =
        owner.keys().into_iter().filter(|key| format_number(key).is_some()).collect();
    let keys = OLD_KEYS.split_whitespace().chain(numbered.iter().map(String::as_str));
    let names: Vec<_> = keys.map(|key| (key, key)).chain([("@type", "format")]).collect();
    owner.split_off(&names)
}

/// For a `<parse>` section that is taken already.
pub fn lower(mut section: Section<'_>, context: &Context) -> Option<Parsing> {
    let kind = section.reserved("type").or_else(|| section.required("@type"))?;
    let estimates_time = section.flag("estimate_current_event");
    let (kind, parsers) = lower_type(section, &kind, Needs::default(), context)?;
    // These hand a line to parsers of their own, which always estimate.
    let estimates_time =
        if kind == "multi_format" || kind.ends_with("grok") { Some(true) } else { estimates_time };
    let add_quirks = |parser: Map| {
        if parser.has("whole") || parser.has("quirks") {
            parser
        } else {
            parser.with("quirks", "fluentd")
        }
    };
    Some(Parsing { kind, parsers: parsers.into_iter().map(add_quirks).collect(), estimates_time })
}

fn lower_type(
    mut section: Section<'_>,
    kind: &Text,
    needs: Needs,
    context: &Context,
) -> Option<(&'static str, Vec<Map>)> {
    let is_pattern =
        kind.value.len() > 1 && kind.value.starts_with('/') && kind.value.ends_with('/');
    if is_pattern {
        section.default_to("expression", &kind.value);
    }
    let name = if is_pattern { "regexp" } else { &kind.value };
    let found = TYPES.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let known: Vec<_> = TYPES.iter().map(|(known, _)| *known).collect();
        kind.span
            .error(format!("the parser {name:?} is not supported; {}", suggestion(name, &known)))
    });
    let &(name, lower) = section.checked(found)?;
    let parsers = lower(&mut section, needs, context);
    section.ignore(&["timeout", "@log_level", "@id"]);
    section.finish_with_warnings();
    (!parsers.is_empty()).then_some((name, parsers))
}

fn json(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    section.ignore(&["json_parser", "stream_buffer_size"]);
    let reading = Reading { counts_seconds: true, ..Reading::new(needs) };
    vec![section.map().with("format", "json").and(reading.lower(section))]
}

fn regexp(section: &mut Section<'_>, reading: Reading<'_>) -> Vec<Map> {
    let Some(pattern) = section.regexp("expression").or_else(|| section.required("expression"))
    else {
        return Vec::new();
    };
    let flags =
        [("ignorecase", "i"), ("multiline", "m")].into_iter().filter(|(key, _)| section.is_on(key));
    let flags: String = flags.map(|(_, flag)| flag).collect();
    // These keys replace the flags after the slash.
    let pattern =
        pattern.map(|text| match text.strip_prefix('/').and_then(|it| it.rsplit_once('/')) {
            _ if flags.is_empty() => text,
            slashed => {
                format!("/{}/{flags}", slashed.map_or(text.as_str(), |(pattern, _)| pattern))
            }
        });
    vec![pattern_parser(section, pattern, reading)]
}

fn pattern_parser(section: &mut Section<'_>, pattern: Text, reading: Reading<'_>) -> Map {
    let rest = Reading { pattern: Some(&pattern.value), ..reading }.lower(section);
    section.map().with("regex", pattern).and(rest)
}

/// These are `regexp` with other defaults.
fn stock(section: &mut Section<'_>, name: &str, reading: Reading<'_>) -> Vec<Map> {
    if section.peek("expression").is_some() {
        return regexp(section, reading);
    }
    vec![section.map().with("format", name).and(reading.lower(section))]
}

fn access_log(section: &mut Section<'_>, name: &str, needs: Needs) -> Vec<Map> {
    section.default_to("time_format", "%d/%b/%Y:%H:%M:%S %z");
    stock(section, name, Reading::new(needs))
}

/// It has no settings but `keep_time_key`.
fn apache2(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    let time = section
        .map()
        .with("keep", section.is_on("keep_time_key"))
        .maybe("must_fit", needs.time_must_fit.then_some(true));
    let types = section.map().with("code", "integer").with("size", "integer");
    let parser = section.map().with("format", "apache2").with("empty_values", "fill_null");
    vec![parser.with("types", types).with("time", time)]
}

fn columns(section: &mut Section<'_>, format: &str, needs: Needs) -> Vec<Map> {
    let keys = section.list("keys").or_else(|| section.required("keys").map(|_| Vec::new()));
    let reading = Reading { time_key: None, ..Reading::new(needs) };
    let rest =
        section.map().maybe("delimiter", section.text("delimiter")).and(reading.lower(section));
    keys.map(|keys| section.map().with(format, keys).and(rest)).into_iter().collect()
}

fn csv(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    section.ignore(&["parser_engine", "parser_type"]);
    columns(section, "csv", needs)
}

fn tsv(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    columns(section, "split", needs)
}

fn ltsv(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    let parser = section
        .map()
        .with("format", "ltsv")
        .maybe("delimiter", section.text("delimiter"))
        .maybe("delimiter_pattern", section.regexp("delimiter_pattern"))
        .maybe("label_delimiter", section.text("label_delimiter"));
    vec![parser.and(Reading::new(needs).lower(section))]
}

fn logfmt(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    section.refuse_if_on("strict", "use `multi_format` with a pattern for the other lines first");
    vec![section.map().with("format", "logfmt").and(Reading::new(needs).lower(section))]
}

fn format_number(key: &str) -> Option<u32> {
    key.strip_prefix("format")?.parse().ok()
}

fn multiline(section: &mut Section<'_>, needs: Needs, _: &Context) -> Vec<Map> {
    // It tells `tail` where a record starts, and here the text is whole already.
    section.ignore(&["format_firstline"]);
    let mut keys: Vec<_> =
        section.keys().into_iter().filter(|key| format_number(key).is_some()).collect();
    keys.sort_by_key(|key| format_number(key));
    let Some(first) = section.peek("format1").or_else(|| section.required("format1")) else {
        return Vec::new();
    };
    let mut pattern = String::new();
    for key in keys {
        let Some(part) = section.text(&key) else { continue };
        let inner = part.value.strip_prefix('/').and_then(|inner| inner.strip_suffix('/'));
        let inner =
            inner.ok_or_else(|| part.span.error(format!("`{key}` needs slashes around it")));
        pattern.extend(section.checked(inner));
    }
    let parser =
        pattern_parser(section, first.map(|_| format!("/{pattern}/m")), Reading::new(needs));
    let others =
        section.verbatim("unmatched_lines").map(|_| section.map().with("whole", "unmatched_line"));
    [parser].into_iter().chain(others).collect()
}

fn multi_format(section: &mut Section<'_>, _: Needs, context: &Context) -> Vec<Map> {
    let (format_key, mut all) = (section.text("format_key"), Vec::new());
    let patterns = section.children_of(&["pattern", "format"]);
    if patterns.is_empty() {
        section.report.error(&section.span, "`multi_format` needs a <pattern>");
    }
    for Child { mut section, .. } in patterns {
        let Some(kind) = section.required("format") else { continue };
        let null = Node { content: Content::Null, span: kind.span.clone() };
        let name = section.text("format_name").map_or(null, |name| name.into_node(&kind.span));
        if section.flag("estimate_current_event") == Some(false) {
            let cause = "`estimate_current_event false` is not supported in a <pattern>; use `reserve_time`";
            section.report.error(&section.span, cause);
        }
        let lowered = lower_type(section, &kind, Needs { time_must_fit: true }, context);
        all.extend(lowered.into_iter().flat_map(|(_, parsers)| parsers).map(|parser| {
            match &format_key {
                Some(key) => adding(parser, key, name.clone()),
                None => parser,
            }
        }));
    }
    all
}

/// Gives every line that the parser matches this field too.
fn adding(parser: Map, key: &Text, value: impl IntoNode) -> Map {
    parser.with_inner("add", &key.value, value)
}
