//! The output `arrow_file`, of PG-Strom's fluent-plugin-arrow-file.

use super::{Buffering, Lowered, file, format};
use crate::config::build;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;
use crate::output::arrow::schema;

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
    let added = format::injected(section, &section.clone());
    section.ignore(&["time_as_epoch"]);
    let known = columns.as_ref().and_then(|columns| schema::parse(&columns.value).ok());
    let [ts_column, tag_column] = ["ts_column", "tag_column"].map(|key| {
        let name = section.text(key)?;
        if known.as_ref().is_some_and(|known| schema::position(known, &name.value).is_none()) {
            let warning = "`schema_defs` has no such column, so as in the plugin this does nothing";
            section.report.warning(&name.span, warning);
            return None;
        }
        Some(name)
    });
    let settings = section
        .map()
        .maybe("ts_column", ts_column)
        .maybe("tag_column", tag_column)
        .maybe("add", added)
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
