//! Follows files on this host.
//!
//! A round reads a piece from each file that has grown, and goes through these steps in order:
//!
//! 1. The journal gets, for each piece, where it ends and a digest of the bytes there.
//! 2. The pieces are routed, and their queues are synced.
//! 3. The journal gets the new positions.
//!
//! After a crash between 1 and 3 the same pieces are read again, with the same ids and times, if the
//! file still has those bytes. Any other content is a new generation, which has other ids.

pub(crate) mod cut;
mod decode;
mod file;
mod files;
mod journal;
mod mark;
mod naming;
mod patterns;
mod rotated;
mod run;
pub(crate) mod sqlite;
mod takeover;
mod unpack;

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use self::naming::Naming;
use self::patterns::Patterns;
use super::lines::decode::Unmatched;
use super::{DEFAULT_MAX_RECORD_SIZE, Input, Started};
use crate::codec::text::{ParserSettings, Parsers};
use crate::event::msgpack::MAX_DEPTH;
use crate::event::{Regex, Tag, Zone};
use crate::intake::Port;
use crate::resources::descriptor_limit;
use crate::settings::{FilePath, Period, Result, Size, Spanned};

const DEFAULT_WAIT: Period = Period::seconds(5);
const DEFAULT_MAX_OPEN_FILES: usize = 1024;

/// Follows files on this host. See [`tail`](tail.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TailSettings")]
pub struct Settings {
    /// Patterns with `*`, `?`, `[a-z]`, and `**` for any folders.
    paths: Spanned<Vec<Spanned<String>>>,
    /// Patterns of files to leave out. One without a `/` is for the file's name.
    #[serde(default)]
    exclude: Vec<Spanned<String>>,
    /// Where relative patterns start. Default: the folder of the configuration.
    folder: Option<FilePath>,
    /// With this, `%Y`, `%m` and the like in patterns stand for the present time in this zone.
    path_zone: Option<Zone>,
    /// A `*` stands for the file's path, with dots for slashes. Default: `tail`.
    tag: Option<Tag>,
    /// `<name>` in `tag` then stands for this pattern's group in the path. A file that does not match
    /// is left out.
    tag_pattern: Option<Regex>,
    /// Where reading begins in the files that exist when a pattern is first used.
    #[serde(default)]
    start: Start,
    /// A file that has not changed for this long when it is found is read from its end.
    ignore_older: Option<Period>,
    /// Tried in turn. Without any, a line is the field `text_key`.
    parsers: Option<Vec<ParserSettings>>,
    /// For a line that no parser matches. `emit` makes it the field `text_key`, and keeps its tag.
    #[serde(default)]
    unmatched: Unmatched,
    /// The field for a line that is not parsed. Default: `message`.
    text_key: Option<String>,
    /// With `true` an empty line is like any other, and with `false` it is passed over. Default: it is
    /// passed over unless a parser matches it.
    keep_empty_lines: Option<bool>,
    /// A line that matches begins a record, and the lines after it belong to that record.
    record_start: Option<Regex>,
    /// With `record_start`: the last record is complete when its file has not grown for this long.
    /// Default: `5s`.
    record_timeout: Option<Period>,
    /// A field for the file's path.
    path_key: Option<String>,
    /// A field for the line's place in the file, in bytes.
    offset_key: Option<String>,
    /// A renamed or deleted file is complete when it has not grown for this long. Default: `5s`.
    rotate_wait: Option<Period>,
    /// A longer line becomes dead letters. Default: `8MiB`.
    max_record_size: Option<Size>,
    /// Further files are opened each time that they are read. Default: 1,024, and at most an eighth of
    /// the descriptor limit.
    max_open_files: Option<NonZeroUsize>,
    /// The name under which positions are kept. No two inputs may share one. Default: the input's.
    positions: Option<String>,
    /// Fluentd's `pos_file`, which gives the positions at the first start. It is never written.
    fluentd_pos_file: Option<FilePath>,
    /// The same for Fluent Bit's `db`.
    fluent_bit_db: Option<FilePath>,
    /// Gives the tags and records of another tool's input.
    quirks: Option<Quirks>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TailStart")]
enum Start {
    #[default]
    Beginning,
    End,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TailQuirks")]
enum Quirks {
    Fluentd,
    FluentBit,
}

struct Plan {
    patterns: Patterns,
    naming: Naming,
    start: Start,
    ignore_older: Option<Duration>,
    parsers: Option<Parsers>,
    unmatched: Unmatched,
    text_key: String,
    keep_empty_lines: Option<bool>,
    rules: cut::Rules,
    record_timeout: Duration,
    path_key: Option<String>,
    offset_key: Option<String>,
    rotate_wait: Duration,
    max_open_files: usize,
    positions: Option<String>,
    fluentd_pos_file: Option<PathBuf>,
    fluent_bit_db: Option<PathBuf>,
    quirks: Option<Quirks>,
}

pub struct Tail(Arc<Plan>);

pub fn build(settings: Settings) -> Result<Tail> {
    let Settings { paths, exclude, folder, path_zone, quirks, .. } = settings;
    let folder = folder.map_or_else(|| paths.span.folder().to_owned(), |folder| folder.path);
    let limit = settings.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE).bytes();
    let max_open_files = settings.max_open_files.map_or(DEFAULT_MAX_OPEN_FILES, NonZeroUsize::get);
    Ok(Tail(Arc::new(Plan {
        patterns: Patterns::new(paths, exclude, &folder, path_zone, quirks)?,
        naming: Naming {
            tag: settings.tag.as_deref().unwrap_or("tail").to_owned(),
            pattern: settings.tag_pattern,
            quirks,
        },
        start: settings.start,
        ignore_older: settings.ignore_older.map(|age| age.0),
        parsers: settings.parsers.map(|parsers| Parsers::new(parsers, MAX_DEPTH)).transpose()?,
        unmatched: settings.unmatched,
        text_key: settings.text_key.unwrap_or_else(|| "message".to_owned()),
        keep_empty_lines: settings.keep_empty_lines,
        rules: cut::Rules { limit: limit.clamp(1, 1 << 28), record_start: settings.record_start },
        record_timeout: settings.record_timeout.unwrap_or(DEFAULT_WAIT).0,
        path_key: settings.path_key,
        offset_key: settings.offset_key,
        rotate_wait: settings.rotate_wait.unwrap_or(DEFAULT_WAIT).0,
        max_open_files: max_open_files.min(descriptor_limit() / 8),
        positions: settings.positions,
        fluentd_pos_file: settings.fluentd_pos_file.map(|file| file.path),
        fluent_bit_db: settings.fluent_bit_db.map(|file| file.path),
        quirks,
    })))
}

impl Input for Tail {
    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        Ok(Started { address: None, task: Box::pin(run::run(self.0.clone(), port, stop)) })
    }
}
