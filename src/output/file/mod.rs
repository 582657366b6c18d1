//! Appends records to files whose paths come from the tag, fields and time.
//!
//! A record is delivered once its line and the way to its file are synced. The [`journal`] makes
//! that happen once, also across a crash. No file stays open between commits.

mod append;
mod journal;
mod parts;
mod path;
mod sink;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Deserialize;

use self::parts::PartSettings;
use self::path::PathTemplate;
use self::sink::Files;
use super::disk::Permissions;
use super::layout::Layout;
use super::lines::{FormatForms, FormatSettings, LineFormat};
use super::resends::WithoutResends;
use super::{Compress, Output, OutputContext, Pacing, Partitions, Sink};
use crate::event::{Batch, Features, Zone};
use crate::settings::{Period, Result, Spanned};

/// Appends lines to files. See [its page](files.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The file, from the record's tag, fields and time, and `${part}`. Missing folders are made.
    #[schemars(with = "crate::event::Template")]
    path: Spanned<String>,
    /// For the time in `path`. Default: `UTC`.
    #[serde(default)]
    time_zone: Zone,
    /// The time in `path` is the start of the slice, such as `15m`, that the record's time lies in.
    time_slice: Option<Period>,
    /// When `${part}` moves on.
    parts: Option<Spanned<PartSettings>>,
    /// Without one, each line is a [document](outputs.md#documents) as `stdout` prints it.
    #[schemars(with = "Option<FormatForms>")]
    format: Option<FormatSettings>,
    /// Each append is a whole member, so the file can be read at any time.
    #[serde(default)]
    compression: Compress,
    /// For what is created, less the umask.
    #[serde(default)]
    permissions: Permissions,
    /// A link that leads to the file with the newest records.
    #[schemars(with = "Option<crate::event::Template>")]
    symlink: Option<Spanned<String>>,
}

struct Shared {
    name: String,
    path: PathTemplate,
    symlink: Option<PathTemplate>,
    parts: PartSettings,
    layout: Layout,
    compression: Compress,
    permissions: Permissions,
    /// What changed a file after this was not a run that crashed.
    built: SystemTime,
}

pub struct File(Arc<Shared>);

pub fn build(settings: Settings, context: &OutputContext<'_>) -> Result<File> {
    let features = Features {
        time_zone: Some(settings.time_zone.rules().clone()),
        time_slice: settings.time_slice.map(|slice| slice.0),
        ..Features::default()
    };
    let path = PathTemplate::new(&settings.path, &features)?;
    if let Some(parts) = settings.parts.as_ref().filter(|_| !path.has_parts()) {
        return Err(parts.span.error("`parts` needs ${part} in `path`"));
    }
    let symlink = settings.symlink.map(|text| match PathTemplate::new(&text, &features)? {
        link if link.has_parts() => Err(text.span.error("only `path` can have ${part}")),
        link => Ok(link),
    });
    let format = settings.format.map(|format| LineFormat::new(format, "\n")).transpose()?;
    Ok(File(Arc::new(Shared {
        name: context.name.to_owned(),
        path,
        symlink: symlink.transpose()?,
        parts: settings.parts.map(|parts| parts.value).unwrap_or_default(),
        layout: format.map_or_else(Layout::whole_document, |format| Layout::Line(format.into())),
        compression: settings.compression,
        permissions: settings.permissions,
        built: SystemTime::now(),
    })))
}

impl Output for File {
    /// Each file costs a sync per commit, so commits are large. A queue has one journal.
    fn pacing(&self) -> Pacing {
        Pacing { max_bytes: 8 << 20, max_records: 50_000, most_workers: 1, ..Pacing::default() }
    }

    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        let mut paths = self.0.path.renderer();
        batch.records().for_each(|record| keys.push(paths.render(record), 1));
    }

    fn open(&self, _: &[u8], _: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(WithoutResends::new(Files::new(self.0.clone()))))
    }
}
