//! logweir's own log: its level and format, where it goes, and who follows it.
//!
//! Libraries stay silent: their messages are not written with secrets and records in mind.

mod file;
mod lines;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

pub use file::Age;
pub use lines::{BACKLOG, Line, follow, unfollowed};
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::Metadata;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use self::file::LogFile;
use crate::settings::Size;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Debug, Self::Info, Self::Warn, Self::Error];

    fn of(metadata: &Metadata<'_>) -> Self {
        match *metadata.level() {
            tracing::Level::ERROR => Self::Error,
            tracing::Level::WARN => Self::Warn,
            tracing::Level::INFO => Self::Info,
            _ => Self::Debug,
        }
    }

    pub fn name(self) -> &'static str {
        ["debug", "info", "warn", "error"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LogSettings")]
pub struct Settings {
    /// The least severe lines that are logged. The flags are `-v`, `-q` and `-qq`. Default: `info`.
    pub level: Option<Level>,
    /// `json` is an object a line, with `time`, `level`, `message` and further fields.
    /// Default: `text`.
    pub format: Option<Format>,
    /// `daily`, `weekly` or `monthly`; or the number of files to keep when rotating by size. The
    /// flag is `--log-rotate-age`. Default: `5`.
    pub rotate_age: Option<Age>,
    /// The file of `-o` rotates only if this or `rotate_age` is set. The flag is
    /// `--log-rotate-size`. Default: `1MiB`.
    pub rotate_size: Option<Size>,
}

impl Settings {
    #[must_use]
    pub fn over(self, other: Self) -> Self {
        Self {
            level: self.level.or(other.level),
            format: self.format.or(other.format),
            rotate_age: self.rotate_age.or(other.rotate_age),
            rotate_size: self.rotate_size.or(other.rotate_size),
        }
    }

    fn shows(&self, level: Level, format: Format) -> bool {
        level >= self.level.unwrap_or_default() && format == self.format.unwrap_or_default()
    }
}

/// `None` until they are known. Lines wait for that in [`Target::held`], in every format.
static SETTINGS: RwLock<Option<Settings>> = RwLock::new(None);
static TARGET: Mutex<Target> = Mutex::new(Target { file: None, held: Vec::new() });

struct Target {
    file: Option<LogFile>,
    held: Vec<(Level, Format, Vec<u8>)>,
}

impl Target {
    fn write(&mut self, level: Level, format: Format, line: &[u8]) {
        match (*SETTINGS.read(), &mut self.file) {
            (None, _) => self.held.push((level, format, line.to_vec())),
            (Some(settings), _) if !settings.shows(level, format) => {}
            (Some(settings), file) => {
                if file.as_mut().is_none_or(|file| file.write(line, &settings).is_err()) {
                    let _ = io::stderr().write_all(line);
                }
            }
        }
    }
}

/// Logs to `file`, or else to standard error. Nothing appears before [`configure`].
pub fn start(file: Option<&Path>) -> io::Result<()> {
    TARGET.lock().file = file.map(LogFile::open).transpose()?;
    let text = tracing_subscriber::fmt::layer()
        .with_writer(TextLines)
        .with_target(false)
        .with_ansi(file.is_none() && io::stderr().is_terminal());
    let own = tracing_subscriber::filter::Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), tracing::Level::DEBUG);
    let is_wanted = dynamic_filter_fn(|metadata, _| {
        SETTINGS
            .read()
            .is_none_or(|settings| Level::of(metadata) >= settings.level.unwrap_or_default())
    });
    tracing_subscriber::registry().with(text).with(lines::Layer).with(is_wanted).with(own).init();
    Ok(())
}

pub fn configure(settings: Settings) {
    let target = &mut *TARGET.lock();
    *SETTINGS.write() = Some(settings);
    for (level, format, line) in std::mem::take(&mut target.held) {
        target.write(level, format, &line);
    }
}

pub fn is_configured() -> bool {
    SETTINGS.read().is_some()
}

/// Goes on in the file that has the log's name now, as after logrotate.
pub fn reopen() {
    let reopened = TARGET.lock().file.as_mut().map(LogFile::reopen);
    if let Some(Err(error)) = reopened {
        tracing::error!(%error, "the log stays in its old file");
    }
}

struct TextLines;

/// Gets each line in one piece.
struct TextLine(Level);

impl MakeWriter<'_> for TextLines {
    type Writer = TextLine;

    fn make_writer(&self) -> TextLine {
        TextLine(Level::Error)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> TextLine {
        TextLine(Level::of(metadata))
    }
}

impl Write for TextLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        TARGET.lock().write(self.0, Format::Text, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
