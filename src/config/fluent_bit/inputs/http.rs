//! The input `http`.

use super::{listen, transport};
use crate::config::build::Map;
use crate::config::fluent_bit::section::{Section, words};
use crate::config::fluent_bit::{Context, accessor};

pub fn lower(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let address_key = section.text_or("remote_addr_key", "REMOTE_ADDR");
    let address_key = section.is_on("add_remote_addr").then_some(address_key);
    let tag_field = section.text("tag_key").and_then(|key| accessor::field(section, &key));
    let mut headers = section.map();
    for line in section.all("success_header") {
        match &words(&line.value, 2)[..] {
            [name, value] => headers.add(name, line.span.text(value.clone())),
            _ => {
                section.report.error(&line.span, "expected a header's name, a space and its value")
            }
        }
    }
    let status = section.choice("successful_response_code", &["200", "201", "204"]);
    // Every GET is answered as a probe.
    section.ignore(&["enable_health_endpoint"]);
    let settings = section
        .map()
        .with("listen", listen(section, "9880"))
        .and(transport(section, context))
        .with("tag", section.text_or("tag", &format!("http.{number}")))
        .maybe("tag_field", tag_field)
        .maybe("trust_forwarded_for", address_key.as_ref().map(|_| true))
        .maybe("source_address_key", address_key)
        .with("reply", status.unwrap_or("201"))
        .unless_empty("reply_headers", headers)
        .with("quirks", "fluent_bit");
    (settings.under("http"), Vec::new())
}
