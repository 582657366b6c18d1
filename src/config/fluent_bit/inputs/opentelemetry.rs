//! The input `opentelemetry`.

use super::{listen, transport};
use crate::config::build::Map;
use crate::config::fluent_bit::Context;
use crate::config::fluent_bit::section::Section;

pub fn lower(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let from_uri = section.flag("tag_from_uri") != Some(false);
    let tag = section.text_or(
        "tag",
        &if from_uri { "v1_logs".to_owned() } else { format!("opentelemetry.{number}") },
    );
    let body_key = section
        .text("logs_body_key")
        .map(|key| key.map(|key| key.trim_start_matches('$').to_owned()));
    section.choice("logs_metadata_key", &["otlp"]);
    section.ignore(&[
        "tag_key",
        "successful_response_code",
        "raw_traces",
        "profiles_support",
        "encode_profiles_as_log",
    ]);
    let settings = section
        .map()
        .with("listen", listen(section, "4318"))
        .and(transport(section, context))
        .with("tag", tag)
        .maybe("wrap_maps", body_key.as_ref().map(|_| true))
        .maybe("body_key", body_key);
    (settings.under("otlp"), Vec::new())
}
