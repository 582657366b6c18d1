//! Appends record batches to Arrow IPC files, with the conventions of PG-Strom's `arrow_fdw`.
//!
//! A record is delivered once its batch, the footer and the way to the file are synced. [`append`]
//! keeps the file readable meanwhile, and the [`journal`] makes it happen once, also across a
//! crash. No file stays open between commits.

mod append;
mod columns;
pub(crate) mod footer;
mod ids;
mod journal;
mod lock;
mod path;
pub(crate) mod schema;
mod sink;
mod store;
#[cfg(test)]
mod tests;
pub(crate) mod values;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::path::PathPattern;
use self::schema::{Column, Source};
use self::sink::Table;
use super::disk::Permissions;
use super::lines::added::{Added, Additions};
use super::resends::WithoutResends;
use super::{Output, OutputContext, Pacing, Sink};
use crate::event::Zone;
use crate::settings::{Result, Spanned};

/// Appends rows to Apache Arrow files. See [its page](arrow.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The file. `%Y %y %m %d %H %M %S` are from the clock at each flush, and `%p` is the process
    /// id. With `%q`, each batch gets a file of its own, under the next free number from 0. Missing folders are made.
    path: Spanned<String>,
    /// The [columns](arrow.md#columns), as `name=Type` or `name=Type;stat_enabled`, with commas
    /// between them.
    schema_defs: Spanned<String>,
    /// The column that takes the record's time.
    ts_column: Option<Spanned<String>>,
    /// The column that takes the record's tag.
    tag_column: Option<Spanned<String>>,
    /// Fields to set first, each with a template or a map. Columns take them like the record's own.
    add: Option<Additions>,
    /// A file of this many MiB is renamed, and a new one begun. Default: 10000.
    filesize_threshold: Option<NonZeroU32>,
    /// For the time in `path`. Default: `UTC`.
    #[serde(default)]
    time_zone: Zone,
    /// For what is created, less the umask.
    #[serde(default)]
    permissions: Permissions,
}

struct Shared {
    name: String,
    path: PathPattern,
    columns: Vec<Column>,
    added: Vec<Added>,
    largest_file: u64,
    permissions: Permissions,
}

pub struct ArrowFile(Arc<Shared>);

pub fn build(settings: Settings, context: &OutputContext<'_>) -> Result<ArrowFile> {
    let Settings { path, schema_defs, ts_column, tag_column, .. } = settings;
    let mut columns =
        schema::parse(&schema_defs.value).map_err(|cause| schema_defs.span.error(cause))?;
    for (name, source) in [(ts_column, Source::Time), (tag_column, Source::Tag)] {
        let Some(name) = name else { continue };
        schema::assign(&mut columns, &name.value, source).map_err(|it| name.span.error(it))?;
    }
    Ok(ArrowFile(Arc::new(Shared {
        name: context.name.to_owned(),
        path: PathPattern::new(&path, settings.time_zone)?,
        columns,
        added: Added::all(settings.add)?,
        largest_file: u64::from(settings.filesize_threshold.map_or(10_000, NonZeroU32::get)) << 20,
        permissions: settings.permissions,
    })))
}

impl Output for ArrowFile {
    /// Large batches are read fastest, and each makes the footer longer. A queue has one journal.
    fn pacing(&self) -> Pacing {
        Pacing {
            max_bytes: 256 << 20,
            max_records: i32::MAX as usize,
            max_wait: Duration::from_secs(60),
            most_workers: 1,
            ..Pacing::default()
        }
    }

    fn open(&self, _: &[u8], _: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(WithoutResends::new(Table::new(self.0.clone()))))
    }
}
