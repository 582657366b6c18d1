//! The `<system>` section.

use super::context::Context;
use super::section::{Child, Section};
use crate::config::build::{self, Map};

const TUNING: &[&str] = &[
    "restart_worker_interval",
    "suppress_*",
    "ignore_repeated_log_interval",
    "ignore_same_log_interval",
    "emit_error_log_interval",
    "log_event_verbose",
    "process_name",
    "strict_config_value",
    "enable_msgpack_time_support",
    "enable_input_metrics",
    "enable_size_metrics",
    "enable_jit",
    "disable_shared_socket",
    "umask",
    "config_include_dir",
    "<metrics>",
    "<counter_*",
    "<source_only_buffer>",
];

pub fn lower(root: &mut Section<'_>, context: &mut Context) {
    let Some(Child { mut section, .. }) = root.child("system") else { return };
    context.root_dir = section.text("root_dir");
    context.permissions = ["file_permission", "dir_permission"].map(|key| section.text(key));
    context.workers = section.integer("workers").map_or(1, |count| count.value);
    if context.workers > 1 {
        section.report.notice(&section.span, "one logweir process does the work of all `workers`");
    }
    if let Some(watch) = section.flag("watch") {
        context.top.add("watch", watch);
    }
    let log = log(&mut section);
    if !log.is_empty() {
        context.top.add("log", log);
    }
    let get_dump = section.is_on("enable_get_dump").then_some(true);
    context.monitoring.rpc = (section.text("rpc_endpoint"))
        .map(|address| section.map().with("listen", address).maybe("get_dump", get_dump));
    section.refuse_if_on("without_source", "`logweir drain` delivers a buffer without listening");
    section.refuse_if_on("with_source_only", "logweir buffers whenever an output is down");
    section.ignore(TUNING);
    section.finish_with_warnings();
}

fn log(system: &mut Section<'_>) -> Map {
    let levels = ["trace", "debug", "info", "warn", "error", "fatal"];
    let level = system.choice("log_level", &levels).map(|level| match level {
        "trace" => "debug",
        "fatal" => "error",
        level => level,
    });
    let settings = system.map().maybe("level", level);
    let Some(Child { mut section, .. }) = system.child("log") else { return settings };
    let settings = settings
        .maybe("format", section.choice("format", &["text", "json"]))
        .maybe("rotate_age", section.text("rotate_age"))
        .maybe("rotate_size", section.size("rotate_size").map(|size| size.map(build::size)));
    section.ignore(&["time_format", "path", "forced_stacktrace_level"]);
    section.finish_with_warnings();
    settings
}
