//! Parsers, by name. A definition is lowered only when it is used, since files of parsers are
//! shared and hold many that a pipeline never asks for.

use super::Context;
use super::document::{Block, Kind};
use super::section::{Report, Section, Text, words};
use crate::codec::text::{stock_names, stock_pattern};
use crate::config::build::{IntoNode, Map};
use crate::event::{Regex, TimeParser, TimeRules};
use crate::settings::{Node, Span, no_such, suggestion};

const KEYS: [&str; 15] = [
    "name",
    "format",
    "regex",
    "skip_empty_values",
    "logfmt_no_bare_keys",
    "types",
    "decode_field",
    "decode_field_as",
    "time_format",
    "time_key",
    "time_keep",
    "time_strict",
    "time_offset",
    "time_zone",
    "time_system_timezone",
];

/// Where Fluent Bit's stock parsers read times otherwise than logweir's formats of the same name.
const STOCK_TIME_FORMATS: [(&[&str], &str); 3] = [
    (&["json"], "%d/%b/%Y:%H:%M:%S %z"),
    (&["docker", "docker-daemon", "mongodb"], "%Y-%m-%dT%H:%M:%S.%L"),
    (
        &["cri", "syslog-rfc5424", "envoy", "istio-envoy-proxy", "kmsg-netfilter-log"],
        "%Y-%m-%dT%H:%M:%S.%L%z",
    ),
];

/// One entry of `parsers`. The first definition of the name counts, and else the stock one.
pub fn lower(name: &Text, context: &Context<'_>) -> Option<Map> {
    let definitions = || {
        context
            .document
            .blocks(Kind::Parser)
            .filter_map(|block| Some((name_of(block, context)?, block)))
    };
    let parser = match definitions().find(|(own, _)| *own == name.value) {
        Some((_, block)) => defined(block, context)?,
        None if stock_names().contains(&name.value.as_str()) => stock(name),
        None => {
            let stock = stock_names().into_iter().map(str::to_owned);
            let known: Vec<_> = definitions().map(|(own, _)| own).chain(stock).collect();
            context.report.error(&name.span, no_such("parser", &name.value, &known));
            return None;
        }
    };
    Some(parser.with("quirks", "fluent_bit"))
}

/// Every parser by its name, for pods to choose from. One that cannot be used is left out.
pub fn all(span: &Span, context: &Context<'_>) -> Map {
    let defined = context.document.blocks(Kind::Parser).filter_map(|it| name_of(it, context));
    let mut parsers = Map::at(span);
    for value in defined.chain(stock_names().into_iter().map(str::to_owned)) {
        let name = span.text(value);
        if parsers.has(&name.value) {
            continue;
        }
        let report = Report::new(context.document, &[], &[], context.report.purpose);
        let parser = lower(&name, &Context::new(context.document, &report, span));
        match parser.filter(|_| !report.has_errors()) {
            Some(parser) => parsers.add(&name.value, parser),
            None => context.report.warning(
                span,
                format!(
                    "pods cannot choose the parser {:?}; name it in a filter to see why",
                    name.value
                ),
            ),
        }
    }
    parsers
}

/// The pattern of a parser of the format regex.
pub fn pattern(name: &Text, context: &Context<'_>) -> Option<Node> {
    let parser = lower(name, context)?;
    let stock = || stock_pattern(parser.get("format")?.text().filter(|it| *it == name.value)?);
    let pattern = parser.get("regex").cloned().or_else(|| Some(stock()?.into_node(&name.span)));
    if pattern.is_none() {
        context.report.error(&name.span, "this parser must have the format regex");
    }
    pattern
}

fn name_of(block: &Block, context: &Context<'_>) -> Option<String> {
    let (_, name) = block.entries.iter().find(|(key, _)| key.value == "name")?;
    Some(context.document.expand(name.text()?, &mut drop))
}

fn stock(name: &Text) -> Map {
    let format = STOCK_TIME_FORMATS.iter().find(|(names, _)| names.contains(&name.value.as_str()));
    let time = format.map(|(_, format)| Map::at(&name.span).with("format", *format));
    Map::at(&name.span).with("format", name.clone()).maybe("time", time)
}

fn defined(block: &Block, context: &Context<'_>) -> Option<Map> {
    let mut section = Section::new(block, context.report);
    if !block.entries.iter().any(|(key, _)| key.value == "format") {
        section.required("format");
    }
    let format = section.choice("format", &["json", "regex", "logfmt", "ltsv"])?;
    let parser = match format {
        "regex" => {
            let fill = section.flag("skip_empty_values") == Some(false);
            let pattern = section.required("regex")?;
            section
                .checked(Regex::new(&pattern.value).map_err(|cause| pattern.span.error(cause)))?;
            section
                .map()
                .with("regex", pattern)
                .with("empty_values", if fill { "fill" } else { "skip" })
        }
        "logfmt" => {
            let bare_keys = section.is_on("logfmt_no_bare_keys").then_some(false);
            section.map().with("format", format).maybe("bare_keys", bare_keys)
        }
        _ => section.map().with("format", format),
    };
    let types = if format == "json" { None } else { types(&mut section) };
    let (time, decoders) = (time(&mut section), decoders(&mut section));
    note_idle_keys(block, format, time.is_some(), context);
    Some(parser.maybe("types", types).maybe("time", time).maybe("decode", decoders))
}

/// Fluent Bit passes over these without a word, so they cannot change the data.
fn note_idle_keys(block: &Block, format: &str, has_time: bool, context: &Context<'_>) {
    for (key, _) in &block.entries {
        let cause = match key.value.as_str() {
            "regex" | "skip_empty_values" if format != "regex" => {
                "it is for the format regex".to_owned()
            }
            "logfmt_no_bare_keys" if format != "logfmt" => "it is for the format logfmt".to_owned(),
            "types" if format == "json" => "JSON keeps its own types".to_owned(),
            key if !KEYS.contains(&key) => suggestion(key, &KEYS),
            key if key.starts_with("time_") && !has_time => "it needs `time_format`".to_owned(),
            _ => continue,
        };
        let message =
            format!("`{}` has no effect in this parser, as in Fluent Bit; {cause}", key.value);
        context.report.notice(&key.span, message);
    }
}

fn types(section: &mut Section<'_>) -> Option<Map> {
    let text = section.text("types")?;
    let mut types = Map::at(&text.span);
    for (field, kind) in text.value.split(' ').filter_map(|pair| pair.split_once(':')) {
        let known = ["integer", "float", "bool", "hex", "string"];
        let kind =
            known.into_iter().find(|known| known.eq_ignore_ascii_case(kind)).unwrap_or_else(|| {
                let message =
                    format!("{field:?} stays text, as in Fluent Bit; {}", suggestion(kind, &known));
                section.report.notice(&text.span, message);
                "string"
            });
        if !types.has(field) {
            types.add(field, kind);
        }
    }
    Some(types)
}

fn time(section: &mut Section<'_>) -> Option<Map> {
    let format = section.text("time_format")?;
    let tried = TimeParser::new(&format.value, TimeRules::default());
    section.checked(tried.map_err(|cause| format.span.error(cause)));
    let (name, offset) = (section.text("time_zone"), section.text("time_offset"));
    let is_local = section.is_on("time_system_timezone");
    if let Some(name) = name.as_ref().filter(|_| is_local || offset.is_some()) {
        section
            .report
            .error(&name.span, "`time_zone` excludes `time_offset` and `time_system_timezone`");
    }
    // A literal Z after the seconds counts as a zone too.
    let states_zone = ["%z", "%Z", "%SZ", "%S.%LZ"].iter().any(|part| format.value.contains(part));
    let zone = match name.or(offset) {
        _ if is_local => Some(section.span.text("local")),
        zone => zone.filter(|zone| !states_zone && zone.value != "Z"),
    };
    let time = Map::at(&format.span)
        .maybe("field", section.text("time_key"))
        .with("format", format)
        .maybe("zone", zone)
        .maybe("keep", section.flag("time_keep"))
        .maybe("strict", section.flag("time_strict"));
    Some(time)
}

fn decoders(section: &mut Section<'_>) -> Option<Vec<Map>> {
    let entries = section.entries(&["decode_field", "decode_field_as"]);
    let decoder = |(key, text): &(Text, Text)| {
        let words = words(&text.value, 4);
        let [encoding, field, action @ ..] = words.as_slice() else {
            section
                .report
                .error(&text.span, "expected a decoder, a field, and perhaps try_next or do_next");
            return None;
        };
        let next = match action.first().map(|action| action.to_lowercase()).as_deref() {
            Some("do_next") => "always",
            Some("try_next") => "on_failure",
            _ => "never",
        };
        let decoder =
            Map::at(&text.span).with("field", field.as_str()).with("as", encoding.to_lowercase());
        Some(
            decoder
                .maybe("merge", (key.value == "decode_field").then_some(true))
                .with("next", next),
        )
    };
    Some(entries.iter().filter_map(decoder).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}
