//! The `service` section.

use super::Context;
use super::document::Kind;
use crate::config::addresses::address;
use crate::config::build::{IntoNode, Map};
use crate::settings::Span;

const TUNING: &[&str] = &[
    "flush*",
    "grace",
    "daemon",
    "log_*",
    "plugins_file",
    "health_check",
    "hc_*",
    "enable_chunk_trace",
    "hot_reload*",
    "windows.*",
    "dns.*",
    "storage.*",
    "coro_stack_size",
    "scheduler.*",
    "json.*",
    "sp.*",
];

/// Gives the settings at the top of the model.
pub fn lower(span: &Span, context: &mut Context<'_>) -> Map {
    let (mut data_dir, mut watch) = (None, None);
    for mut section in context.sections(Kind::Service) {
        data_dir = section.text("storage.path").or(data_dir);
        watch = section.flag("watch").or(watch);
        let address = address(&mut section, ["http_listen", "http_port"], "0.0.0.0", "2020");
        if section.is_on("http_server") {
            section.report.notice(&address.span, "this port serves logweir's own metrics and health checks; Fluent Bit's metrics are not among them");
            context.http.push(address.into_node(span));
        }
        // They have been read.
        section.nodes(&["parsers_file", "multiline_buffer_limit"]);
        section.refuse(&["streams_file"], "use stages in place of the stream processor");
        section.refuse_if_on("security.fips_mode", "logweir has no FIPS mode");
        section.ignore(TUNING);
        section.finish_with_warnings();
    }
    Map::at(span).maybe("data_dir", data_dir).maybe("watch", watch)
}
