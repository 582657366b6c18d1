//! The outputs `file` and `secondary_file`.
//!
//! Fluentd writes a numbered file for each chunk, which by default holds a whole time slice. Here
//! lines go into that file as they come, and the next number starts at the size of a chunk.

use std::time::Duration;

use super::format::{self, Purpose};
use super::{Buffering, Lowered};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};

/// Marks the place of the file's number while Fluentd's placeholders are translated.
const NUMBER: &str = "\0";

const USUAL_TIMEKEY_WAIT: Duration = Duration::from_secs(600);

pub fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    let written = section.required("path");
    let suffix = section.verbatim("path_suffix").map_or(".log".to_owned(), |suffix| suffix.value);
    let suffix = if section.flag("add_path_suffix") == Some(false) { "" } else { &suffix };
    let number = if section.is_on("append") { String::new() } else { format!("_{NUMBER}") };
    let format = format::lower(section, Purpose::File);
    let symlink = section.text("symlink_path").map(|link| template(section, &link, buffering));
    section.ignore(&["recompress", "symlink_path_use_relative"]);

    let written = written?;
    let name = file_name(&written.value, buffering, &number, suffix);
    let name = section.checked(name.map_err(|cause| written.span.error(cause)))?;
    let settings = files(section, written.map(|_| name), buffering, context);
    Some(lowered(settings.with("format", format).maybe("symlink", symlink)))
}

/// Like Fluentd's, its files hold a chunk's `[time, record]` entries.
pub fn lower_secondary(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    let name = section.text_or("basename", "dump.bin").value;
    let number = if section.is_on("append") { String::new() } else { format!(".{NUMBER}") };
    let path = section.required("directory")?;
    let path = path.map(|folder| format!("{}/{name}{number}", folder.trim_end_matches('/')));
    Some(lowered(files(section, path, buffering, context).with("format", "forward")))
}

fn lowered(settings: Map) -> Lowered {
    let path = settings.get("path").and_then(|path| path.text());
    let destination = path.unwrap_or_default().to_owned();
    Lowered { component: settings.under("file"), destination, steps: Vec::new() }
}

/// The path with its time, number and suffix, in Fluentd's notation.
fn file_name(
    path: &str,
    buffering: &Buffering,
    number: &str,
    suffix: &str,
) -> Result<String, String> {
    let Some(timekey) = &buffering.timekey else {
        return match path.contains('*') {
            true => Err("a `*` in the path needs the chunk key `time`".to_owned()),
            false => Ok(format!("{path}{number}{suffix}")),
        };
    };
    let count = match timekey.value.as_secs() {
        0..60 => 6,
        60..3600 => 5,
        3600..86_400 => 4,
        _ => 3,
    };
    let units = &["%Y", "%m", "%d", "%H", "%M", "%S"][..count];
    let stated = buffering.time_slice_format.as_ref().map(|format| format.value.clone());
    let named = units.iter().filter(|&unit| path.contains(unit)).count();
    let time = stated.clone().unwrap_or_else(|| units.concat());
    Ok(match named {
        _ if path.contains('*') => path.replace('*', &format!("{time}{number}")),
        _ if stated.is_some() || named == 0 => format!("{path}.{time}{number}{suffix}"),
        _ if named == count => format!("{path}{number}{suffix}"),
        _ => return Err(format!("for this `timekey` the path needs all of {}", units.join(" "))),
    })
}

fn template(section: &Section<'_>, path: &Text, buffering: &Buffering) -> Text {
    let marked = path.clone().map(|path| path.replace("${chunk_id}", NUMBER));
    let template = buffering.template(section, &marked);
    build::from_working_directory(template.map(|path| path.replace(NUMBER, "${part}")))
}

fn files(section: &mut Section<'_>, path: Text, buffering: &Buffering, context: &Context) -> Map {
    let (compression, ending) = match section.choice("compress", &["text", "gz", "gzip", "zstd"]) {
        Some("gz" | "gzip") => (Some("gzip"), ".gz"),
        Some("zstd") => (Some("zstd"), ".zstd"),
        _ => (None, ""),
    };
    let path = template(section, &path.map(|path| path + ending), buffering);
    // By then Fluentd has flushed the slice, and gives what comes later a file of its own.
    let slice = buffering.timekey.as_ref().map_or(Duration::ZERO, |slice| slice.value);
    let parts = section
        .map()
        .maybe("max_size", buffering.chunk_bytes.clone().map(|bytes| bytes.map(build::size)))
        .with("max_idle", slice.saturating_add(USUAL_TIMEKEY_WAIT))
        .filled()
        .filter(|_| path.value.contains("${part}"));
    let permissions = permissions(section, &path, context);
    let times = if buffering.timekey.is_some() { buffering.time_settings() } else { section.map() };
    section
        .map()
        .with("path", path)
        .and(times)
        .maybe("parts", parts)
        .maybe("compression", compression)
        .with("permissions", permissions)
}

pub fn permissions(section: &Section<'_>, path: &Text, context: &Context) -> Map {
    let [files, folders] = context.permissions.clone();
    let mode = |stated: Option<Text>, usual: &str| stated.unwrap_or(path.span.text(usual));
    section.map().with("files", mode(files, "644")).with("folders", mode(folders, "755"))
}
