use super::{Buffering, Lowered};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;
use crate::config::section::address;

pub fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    _: &mut Context,
) -> Option<Lowered> {
    let url =
        address(section, ["host", "port"], "localhost", "9200").map(|at| format!("http://{at}"));
    let index = section.text_or("index_name", "fluentd");
    let index = buffering.template(section, &index);
    let tag_key = section.text_or("tag_key", "tag");
    let time_format =
        if section.is_on("include_timestamp") { "%Y-%m-%dT%H:%M:%S.%N%:z" } else { "none" };
    let destination = format!("{} {}", url.value, index.value);
    let settings = section
        .map()
        .with("urls", vec![url])
        .with("index", index)
        .with("time_format", time_format)
        .maybe("tag_key", section.is_on("include_tag_key").then_some(tag_key))
        .with("otel", false);
    Some(Lowered { component: settings.under("opensearch"), destination, steps: Vec::new() })
}
