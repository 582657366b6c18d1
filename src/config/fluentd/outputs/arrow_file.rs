//! The output `arrow_file`, of PG-Strom's fluent-plugin-arrow-file.

use super::{Buffering, Lowered, file};
use crate::config::build;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;

const INSTEAD_OF_INJECTING: &str =
    "use `ts_column` and `tag_column`, or add the field with a `record_transformer` filter";

pub fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    buffering.chunk_is_batch = true;
    let (path, columns) = (section.required("path"), section.required("schema_defs"));
    if let Some(format) = section.text("format").filter(|format| format.value != "arrow") {
        let advice = "write Arrow files, or keep this output in a Fluentd";
        section
            .report
            .error(&format.span, format!("only the format `arrow` is supported: {advice}"));
    }
    // The plugin compresses only Parquet.
    section.ignore(&["compression"]);
    if let Some(inject) = section.child("inject") {
        let message = format!("<inject> is not supported here: {INSTEAD_OF_INJECTING}");
        section.report.error(&inject.section.span, message);
    }
    let injecting = ["include_time_key", "time_key", "include_tag_key", "tag_key", "time_as_epoch"];
    section.refuse(&injecting, INSTEAD_OF_INJECTING);
    section.ignore(&["time_format", "timezone", "localtime", "utc"]);
    let settings = section
        .map()
        .maybe("ts_column", section.text("ts_column"))
        .maybe("tag_column", section.text("tag_column"))
        .maybe("filesize_threshold", section.integer("filesize_threshold"));

    let path = build::from_working_directory(path?);
    let component = section
        .map()
        .with("path", path.clone())
        .with("schema_defs", columns?)
        .and(settings)
        .with("time_zone", "local")
        .with("permissions", file::permissions(section, &path, context))
        .under("arrow_file");
    Some(Lowered { component, destination: path.value, steps: Vec::new() })
}
