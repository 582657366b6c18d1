//! The `<parse>` type `syslog`.

use crate::config::build::Map;
use crate::config::fluentd::section::Section;

pub fn lower(section: &mut Section<'_>) -> Map {
    let standard =
        section.choice("message_format", &["rfc3164", "rfc5424", "auto"]).unwrap_or("rfc3164");
    let (format, modern_format) =
        (section.text("time_format"), section.text("rfc5424_time_format"));
    let (bsd_format, modern_format) = match standard {
        "rfc5424" => (None, format.or(modern_format)),
        _ => (format, modern_format),
    };
    let time = section
        .map()
        .maybe("rfc3164_format", bsd_format)
        .maybe("rfc5424_format", modern_format)
        .with("zone", super::zone(section))
        .maybe("keep", section.is_on("keep_time_key").then_some(true));
    let [engine, old_engine] =
        ["parser_engine", "parser_type"].map(|key| section.choice(key, &["regexp", "string"]));
    let is_string = engine.or(old_engine) == Some("string");
    let colonless = section.flag("support_colonless_ident").filter(|allowed| is_string && !allowed);
    section.choice("time_type", &["string"]);
    // Every parser has these, and this one makes no use of them.
    section.ignore(&[
        "time_key",
        "types",
        "null_*",
        "estimate_current_event",
        "time_format_fallbacks",
    ]);
    section
        .map()
        .with("syslog", standard)
        .with("priority", section.is_on("with_priority"))
        .with("time", time)
        .with("quirks", if is_string { "fluentd_string" } else { "fluentd" })
        .maybe("colonless_ident", colonless)
}
