//! The filter `parser`, and the output of v0.12 that has the same name.

use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::outputs::Retag;
use crate::config::fluentd::parsers;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    step(section, true, context).into_iter().collect()
}

pub fn lower_output(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let [tag, remove_prefix, add_prefix] =
        ["tag", "remove_prefix", "add_prefix"].map(|key| section.text(key));
    if tag.is_some() == (remove_prefix.is_some() || add_prefix.is_some()) {
        let cause = "give either `tag`, or some of `remove_prefix` and `add_prefix`";
        section.report.error(&section.span, cause);
    }
    if section.peek("format").is_some() && section.flag("time_parse") == Some(false) {
        section.nodes(&["time_key"]);
        section.default_to("time_key", "");
    }
    let retag = Retag { tag, remove_prefix, add_prefix }
        .step(&section.span.clone(), context.emit_route(section));
    step(section, false, context).into_iter().chain([retag]).collect()
}

/// The output leaves a line without a time alone, and knows no `@ERROR`.
fn step(section: &mut Section<'_>, is_filter: bool, context: &Context) -> Option<Map> {
    let field = section.field("key_name").or_else(|| section.required("key_name"));
    if section.peek("format").is_none() && !section.keys().iter().any(|key| key == "<parse>") {
        section.report.error(&section.span, "`parser` needs a <parse> section");
    }
    let parsing = parsers::take(section, context);
    section.ignore(&["suppress_parse_error_log"]);
    let [keeps_data, keeps_time, removes_field, mends] =
        ["reserve_data", "reserve_time", "remove_key_name_field", "replace_invalid_sequence"]
            .map(|key| section.is_on(key));
    let (into, prefix) = (section.text("hash_value_field"), section.text("inject_key_prefix"));
    let reports = is_filter && section.flag("emit_invalid_record_to_error") != Some(false);
    let (field, parsing) = field.zip(parsing)?;

    let time = match parsing.estimates_time.unwrap_or(is_filter) {
        _ if keeps_time => Some("record"),
        estimates => estimates.then_some("line_or_arrival"),
    };
    let unmatched = if keeps_data { into.is_some().then_some("empty") } else { Some("drop") };
    let settings = section
        .map()
        .with("field", field)
        .with("parsers", parsing.parsers)
        .maybe("keep_field", (keeps_data && !removes_field).then_some(true))
        .maybe("keep_others", (!keeps_data).then_some(false))
        .maybe("on_clash", keeps_data.then_some("update"))
        .maybe("into", into)
        .maybe("add_prefix", prefix)
        .maybe("time", time)
        .with("bad_time", if reports && !keeps_data { "fail" } else { "unmatched" })
        .maybe("unmatched", unmatched)
        .maybe("unmatched_route", context.error_route.clone().filter(|_| reports))
        .maybe("replace_invalid", (mends && parsing.kind != "json").then_some("?"));
    Some(settings.under("parse"))
}
