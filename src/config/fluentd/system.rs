//! The `<system>` section.

use super::context::Context;
use super::section::{Child, Section};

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
    "log_level",
    "<log>",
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
    section.refuse_if_on("without_source", "`logweir drain` delivers a buffer without listening");
    section.refuse_if_on("with_source_only", "logweir buffers whenever an output is down");
    section.ignore(TUNING);
    section.finish_with_notices();
}
