//! `<format>` and `<inject>`, or the keys that v0.12 had for them in the plugin's own section.

use crate::config::build::{self, IntoNode, Map};
use crate::config::fluentd::section::{Section, Text, field};
use crate::settings::{Node, suggestion};

const FORMATS: &[&str] =
    &["stdout", "out_file", "json", "ltsv", "csv", "tsv", "single_value", "hash", "msgpack"];

const ZONE_KEYS: [&str; 3] = ["localtime", "utc", "timezone"];
/// These count for both of the old forms.
const SHARED_KEYS: &[&str] = &["localtime", "utc", "timezone", "time_as_epoch"];

/// Besides `format` and those of the zone.
const OLD_FORMAT_KEYS: &[&str] = &[
    "delimiter",
    "force_quotes",
    "keys",
    "fields",
    "json_parser",
    "label_delimiter",
    "output_time",
    "output_tag",
    "message_key",
    "add_newline",
    "output_type",
];

const OLD_INJECT_KEYS: &[&str] =
    &["include_time_key", "time_key", "time_format", "include_tag_key", "tag_key"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    File,
    /// Ends each record with just one line feed, whatever the format says.
    Stdout,
    StdoutFilter,
}

/// Gives the output's `format`.
pub fn lower(plugin: &mut Section<'_>, purpose: Purpose) -> Map {
    let shared = plugin.clone();
    let format = match plugin.child("format") {
        Some(child) => Some(child.section),
        None => has_old_form(plugin, &[OLD_FORMAT_KEYS, &["format"]].concat()).then(|| {
            let mut section = split_off(plugin, &shared, OLD_FORMAT_KEYS);
            plugin.text("format").into_iter().for_each(|it| section.default_to("@type", &it.value));
            if shared.clone().is_on("time_as_epoch") {
                section.default_to("time_type", "unixtime");
            }
            plugin.nodes(SHARED_KEYS);
            section
        }),
    };
    let added = injected(plugin, &shared);
    let format = format.unwrap_or_else(|| plugin.split_off(&[]));
    line_format(format, purpose).maybe("add", added)
}

/// Gives the setting `add`. `shared` is the plugin's section with all its keys.
pub fn injected<'d>(plugin: &mut Section<'d>, shared: &Section<'d>) -> Option<Map> {
    added_fields(match plugin.child("inject") {
        Some(child) => child.section,
        None if has_old_form(shared, OLD_INJECT_KEYS) => {
            let section = split_off(plugin, shared, OLD_INJECT_KEYS);
            plugin.nodes(SHARED_KEYS);
            old_inject(section, shared.clone().is_on("time_as_epoch"))
        }
        None => return None,
    })
}

fn has_old_form(plugin: &Section<'_>, own_keys: &[&str]) -> bool {
    own_keys.iter().chain(&ZONE_KEYS).any(|key| plugin.peek(key).is_some())
}

fn split_off<'d>(plugin: &mut Section<'d>, shared: &Section<'d>, keys: &[&str]) -> Section<'d> {
    let mut section = plugin.split_off(&keys.iter().map(|&key| (key, key)).collect::<Vec<_>>());
    for key in ZONE_KEYS {
        shared.peek(key).into_iter().for_each(|value| section.default_to(key, &value.value));
    }
    section
}

fn old_inject(mut section: Section<'_>, by_epoch: bool) -> Section<'_> {
    if section.is_on("include_time_key") || by_epoch {
        section.default_to("time_key", "time");
        section.default_to("time_type", if by_epoch { "unixtime" } else { "string" });
    }
    if section.is_on("include_tag_key") {
        section.default_to("tag_key", "tag");
    }
    section
}

/// The keys about times, which every formatter has.
struct Times {
    format: Option<Text>,
    zone: Text,
}

impl Times {
    fn read(section: &mut Section<'_>) -> Self {
        let (is_local, is_utc) = (section.flag("localtime"), section.is_on("utc"));
        let usual = if is_local == Some(false) || is_utc { "UTC" } else { "local" };
        section.ignore(&["time_format_fallbacks"]);
        Self { format: section.text("time_format"), zone: section.text_or("timezone", usual) }
    }

    fn format(&self) -> Text {
        let iso_8601 = if self.zone.value == "UTC" { "%FT%TZ" } else { "%FT%T%:z" };
        self.format.clone().unwrap_or_else(|| self.zone.span.text(iso_8601))
    }
}

fn added_fields(mut section: Section<'_>) -> Option<Map> {
    const NUMBERS: [(&str, &str); 5] = [
        ("float", "%s.%6N"),
        ("unixtime", "%s"),
        ("unixtime_millis", "%s%L"),
        ("unixtime_micros", "%s%6N"),
        ("unixtime_nanos", "%s%N"),
    ];
    let (times, empty) = (Times::read(&mut section), section.map());
    let kind = section.choice("time_type", &[&NUMBERS.map(|it| it.0)[..], &["string"]].concat());
    let time = match NUMBERS.iter().find(|(name, _)| *name == kind.unwrap_or("float")) {
        Some(&(_, format)) => empty.clone().with("time", format).with("as_number", true),
        None => empty.clone().with("time", times.format()).with("time_zone", times.zone),
    };
    let (host, span) = (section.text_or("hostname", &crate::net::host_name()), &empty.span);
    let values: [(_, Node); 4] = [
        ("hostname_key", build::literal(&host).into_node(span)),
        ("worker_id_key", empty.clone().with("text", "0").with("as_number", true).into_node(span)),
        ("tag_key", "${tag}".into_node(span)),
        ("time_key", time.into_node(span)),
    ];
    let mut added = section.map();
    for (key, value) in values {
        if let Some(name) = section.text(key).filter(|name| !added.has(&name.value)) {
            added.add(&name.value, value);
        }
    }
    section.finish_with_warnings();
    added.filled()
}

pub fn line_format(mut section: Section<'_>, purpose: Purpose) -> Map {
    let usual = if purpose == Purpose::File { "out_file" } else { "stdout" };
    let kind = section.reserved("type").unwrap_or_else(|| section.text_or("@type", usual));
    let times = Times::read(&mut section);
    let time_type = section.choice("time_type", &["string", "unixtime", "float", "mixed"]);
    let newline = section.choice("newline", &["lf", "crlf"]);
    let format = match kind.value.as_str() {
        "stdout" => {
            let usual = || kind.span.text("%Y-%m-%d %H:%M:%S.%N %z");
            let inner = section.text_or("output_type", "json");
            let around = section
                .map()
                .with("line", "${time} ${tag}: ${record}")
                .with("time_format", times.format.unwrap_or_else(usual))
                .with("time_zone", "local");
            encoding(&mut section, &inner).map(|record| around.and(record))
        }
        "out_file" => Some(out_file(&mut section, &times, time_type)),
        _ => encoding(&mut section, &kind),
    };
    let Some(format) = format else { return section.map() };
    let is_bare = !["out_file", "msgpack"].contains(&kind.value.as_str())
        && section.flag("add_newline") == Some(false);
    let end = match newline {
        _ if purpose == Purpose::Stdout || kind.value == "stdout" => {
            section.ignore(&["output_type", "@log_level"]);
            section.finish_with_warnings();
            return format.maybe("trim_newline", is_bare.then_some(true));
        }
        _ if is_bare => Some(""),
        Some("crlf") if !["csv", "msgpack"].contains(&kind.value.as_str()) => Some("\r\n"),
        _ => None,
    };
    section.ignore(&["@log_level"]);
    section.finish_with_warnings();
    format.maybe("end", end)
}

fn out_file(section: &mut Section<'_>, times: &Times, time_type: Option<&str>) -> Map {
    let delimiter = match section.text_or("delimiter", "").value.to_lowercase() {
        name if name.contains("space") => " ",
        name if name.contains("comma") => ",",
        _ => "\t",
    };
    let [has_time, has_tag] =
        ["output_time", "output_tag"].map(|key| section.flag(key) != Some(false));
    let columns = [has_time.then_some("${time}"), has_tag.then_some("${tag}"), Some("${record}")];
    let columns: Vec<_> = columns.into_iter().flatten().collect();
    let line = section.map().with("line", columns.join(delimiter));
    match time_type {
        _ if !has_time => line,
        Some("unixtime") => line.with("time_format", "%s"),
        Some("float" | "mixed") => line.with("time_format", "%s.%N"),
        _ => line.with("time_format", times.format()).with("time_zone", times.zone.clone()),
    }
}

/// For the formatters that write nothing but the record.
fn encoding(section: &mut Section<'_>, kind: &Text) -> Option<Map> {
    let record = |section: &Section<'_>, name: &str| {
        let has_raw_text = ["text", "ltsv"].contains(&name);
        section.map().with("record", name).maybe("keep_line_breaks", has_raw_text.then_some(true))
    };
    Some(match kind.value.as_str() {
        "json" => {
            section.ignore(&["json_parser"]);
            record(section, "json")
        }
        "hash" => record(section, "ruby"),
        "msgpack" => record(section, "msgpack"),
        "single_value" => {
            let key = build::key(&section.text_or("message_key", "message"));
            record(section, "text").with("fields", vec![key])
        }
        "ltsv" => record(section, "ltsv")
            .maybe("delimiter", section.verbatim("delimiter"))
            .maybe("label_delimiter", section.verbatim("label_delimiter"))
            .maybe("delimiter_replacement", section.verbatim("replacement")),
        "tsv" => record(section, "text")
            .with("fields", columns(section, "keys", build::key))
            .maybe("delimiter", section.verbatim("delimiter")),
        "csv" => {
            let is_tab = |text: &str| ["\\t", "TAB"].contains(&text);
            let delimiter = section.verbatim("delimiter");
            record(section, "csv")
                .with("fields", columns(section, "fields", field))
                .maybe(
                    "delimiter",
                    delimiter.map(|it| it.map(|it| if is_tab(&it) { "\t".into() } else { it })),
                )
                .maybe("quote_all", (section.flag("force_quotes") != Some(false)).then_some(true))
        }
        name => {
            let known = if FORMATS.contains(&name) { &FORMATS[2..] } else { FORMATS };
            let hint = suggestion(name, known);
            section
                .report
                .error(&kind.span, format!("the format {name:?} is not supported here; {hint}"));
            return None;
        }
    })
}

fn columns(section: &mut Section<'_>, key: &str, path: fn(&Text) -> Text) -> Vec<Text> {
    let names = section.list(key).unwrap_or_default();
    if names.is_empty() {
        section.report.error(&section.span, format!("this format needs `{key}`"));
    }
    names.iter().filter(|name| !name.value.is_empty()).map(path).collect()
}
