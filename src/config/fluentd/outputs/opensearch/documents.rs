//! What the plugins add to a record and take from it, and what they ask the server to do with it.

use super::naming::{Names, dotted_path};
use super::{Flavor, Form};
use crate::config::build::{self, Map};
use crate::config::fluentd::section::{Section, Text, field};

const TIME_KEY: &str = "@timestamp";
/// Formats with just these directives go to a library that assumes the host's zone, and all others
/// to one that assumes UTC.
const LOCAL_DIRECTIVES: &str = "BHMNSYbdehmnyz";
const MAX_PRECISION: u64 = 18;

/// `hidden` are fields that `steps` have added for the output's own use.
pub fn lower(
    section: &mut Section<'_>,
    names: &Names,
    hidden: Vec<String>,
    steps: &mut Vec<Map>,
    flavor: Flavor,
) -> Map {
    let removed = comma_list(section, "remove_keys", str::trim);
    let is_removed = |key: &str| removed.iter().any(|removed| removed.value == key);
    let tag_key =
        Some(section.text_or("tag_key", "tag")).filter(|_| section.is_on("include_tag_key"));
    let names_the_tag = |key| {
        section.peek(key).zip(tag_key.as_ref()).is_some_and(|(own, tag)| own.value == tag.value)
    };
    if let Some(key) =
        tag_key.as_ref().filter(|_| names_the_tag("id_key") || names_the_tag("routing_key"))
    {
        let rule = section.map().with(&build::key(key).value, "${tag}").under("set");
        steps.push(section.map().with("modify", vec![rule]));
    }
    let tag_key = tag_key.filter(|key| !is_removed(&key.value));
    let times = times(section, names, is_removed(TIME_KEY), flavor);

    let type_key = flavor.is_elastic.then(|| section.text("target_type_key")).flatten();
    let hidden = hidden.into_iter().map(|value| section.span.text(value));
    let remove: Vec<_> =
        removed.iter().map(build::key).chain(type_key.map(dotted_path)).chain(hidden).collect();
    let type_name = flavor.is_elastic.then(|| section.text_or("type_name", "fluentd"));
    let is_fixed = |name: &Text| name.value != "_doc" && !name.value.contains("${");
    action(section, flavor)
        .and(times)
        .maybe("tag_key", tag_key.clone())
        .maybe("tag_overwrites", tag_key.map(|_| true))
        .unless_empty("remove", remove)
        .with("otel", false)
        .maybe(
            "legacy_type",
            type_name.filter(|name| is_fixed(name) && flavor.form != Form::DataStream),
        )
}

fn comma_list(section: &mut Section<'_>, key: &str, trim: fn(&str) -> &str) -> Vec<Text> {
    let Some(list) = section.text(key) else { return Vec::new() };
    let items = list.value.split(',').map(trim).filter(|item| !item.is_empty());
    items.map(|item| list.span.text(item)).collect()
}

fn times(section: &mut Section<'_>, names: &Names, is_removed: bool, flavor: Flavor) -> Map {
    let (own_key, format) = (section.text("time_key"), section.text("time_key_format"));
    let excludes = section.is_on("time_key_exclude_timestamp");
    let digits =
        section.integer("time_precision").map_or(9, |digits| digits.value.min(MAX_PRECISION));
    let is_stream = flavor.form == Form::DataStream;
    if !(section.is_on("include_timestamp") || names.logstash.is_some() || is_stream) {
        return section.map().with("time_format", "none");
    }
    if own_key.is_some() || is_stream {
        section.refuse_if_on("time_as_integer", "remove the key, or set `time_precision 0`");
    }
    let fraction = match digits {
        0 => String::new(),
        _ if section.is_on("time_as_integer") => format!(".{}", "0".repeat(digits as usize)),
        1..9 => format!(".%{digits}N"),
        _ => format!(".%N{}", "0".repeat(digits as usize - 9)),
    };
    let write = match flavor.form {
        Form::DataStream => (!flavor.is_elastic).then_some("always"),
        _ if own_key.is_none() => None,
        _ if excludes => Some("never"),
        Form::Dynamic => Some("copy"),
        Form::Plain => None,
    };
    let is_local = format.as_ref().map_or(flavor.form == Form::Dynamic, |format| {
        format
            .value
            .split('%')
            .skip(1)
            .all(|rest| rest.starts_with(|c| LOCAL_DIRECTIVES.contains(c)))
    });
    let is_read = (names.is_dated_by_fields || own_key.is_some() || write.is_some())
        && format.as_ref().is_none_or(|format| can_fit(section, format));
    let first = section.span.text(TIME_KEY);
    let time_from = section
        .map()
        .with(
            "fields",
            [first].into_iter().chain(own_key.as_ref().map(build::key)).collect::<Vec<_>>(),
        )
        .maybe("ignore_rest", format.is_some().then_some(true))
        .maybe("format", format)
        .maybe("zone", is_local.then_some("local"))
        .maybe("write", write)
        .maybe("dates_index", (!names.is_dated_by_fields).then_some(false));
    section
        .map()
        .with(
            "time_format",
            if is_removed { "none".to_owned() } else { format!("%Y-%m-%dT%H:%M:%S{fraction}%:z") },
        )
        .with("time_key_zone", "local")
        .maybe("time_from", is_read.then_some(time_from))
}

/// Fluentd starts with a format in Java's letters too, and then reads no time with it.
fn can_fit(section: &Section<'_>, format: &Text) -> bool {
    let can_fit = format.value.contains('%');
    if !can_fit {
        let warning = "as in Fluentd, no time fits a `time_key_format` without `%`, so each record keeps its own";
        section.report.warning(&format.span, warning);
    }
    can_fit
}

fn action(section: &mut Section<'_>, flavor: Flavor) -> Map {
    // Here `a.b` is nested too, except in the one form that has no record accessors.
    let accessor = |key: Text| match flavor.form {
        Form::DataStream => build::key(&key),
        _ if key.value.starts_with('$') => field(&key),
        _ => dotted_path(key),
    };
    let (id, routing) =
        (section.text("id_key").map(accessor), section.text("routing_key").map(accessor));
    let usual = if flavor.form == Form::DataStream { "create" } else { "index" };
    let written = section.peek("write_operation");
    let action = section
        .choice("write_operation", &["index", "create", "update", "upsert"])
        .unwrap_or(usual);
    let requires_id = section.is_on("emit_error_for_missing_id") && action != "index";
    // Here a space after a comma belongs to the key.
    let except = comma_list(section, "remove_keys_on_update", |key| key);
    let update = section
        .map()
        .unless_empty("except", except)
        .maybe("except_key", section.text("remove_keys_on_update_key"))
        .maybe("raw", section.is_on("suppress_doc_wrap").then_some(true));
    let settings = section.map().maybe("routing_field", routing);
    let Some(id) = id else {
        if let Some(written) = written.filter(|_| action != "index") {
            let warning = "without `id_key`, Fluentd drops every record here; logweir indexes each under an id of its own";
            section.report.warning(&written.span, warning);
        }
        return settings;
    };
    settings
        .with("id_field", id)
        .with("numeric_ids", true)
        .maybe("require_id", requires_id.then_some(true))
        .with("action", action)
        .maybe("update", (action.starts_with("up") && !update.is_empty()).then_some(update))
}
