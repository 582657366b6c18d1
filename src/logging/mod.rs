//! logweir's own log: its level and format, where it goes, and who follows it.
//!
//! Call sites use `tracing`'s macros, and need no limit of their own: [`limiter`] sees every line.
//! A message is constant, and says what became of the records. Values go in the fields that
//! docs/own-log.md lists, as plain text (`%`, not `?`). A warning or an error has `advice`.
//!
//! Libraries stay silent: their messages are not written with secrets and records in mind.

mod file;
mod limiter;
mod lines;
mod outlet;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use file::Age;
pub use lines::{BACKLOG, Line, follow, unfollowed};
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use self::file::LogFile;
use self::limiter::Limiter;
use self::outlet::Outlet;
use crate::settings::Size;

/// The target of lines that only an operator's action causes. None is held back or cut.
pub const ON_REQUEST: &str = "logweir::on_request";
/// The target of a line that ends a fault. It names the same parts as the fault's line.
pub const RECOVERY: &str = "logweir::recovery";

const ROUND: Duration = Duration::from_secs(30);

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
}

/// `None` until they are known. Lines wait for that in [`EARLY`].
static SETTINGS: RwLock<Option<Settings>> = RwLock::new(None);
static EARLY: Mutex<Vec<Line>> = Mutex::new(Vec::new());
/// `None` in commands that carry no traffic.
static LIMITER: Mutex<Option<Limiter>> = Mutex::new(None);
static OUTLET: LazyLock<Outlet> = LazyLock::new(Outlet::default);
static HAS_FILE: AtomicBool = AtomicBool::new(false);

/// Logs to `file`, or else to standard error. Nothing appears before [`configure`].
pub fn start(file: Option<&Path>) -> io::Result<()> {
    OUTLET.use_file(file.map(LogFile::open).transpose()?);
    HAS_FILE.store(file.is_some(), Ordering::Relaxed);
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::DEBUG);
    let is_wanted = dynamic_filter_fn(|metadata, _| shows(Level::of(metadata)));
    tracing_subscriber::registry().with(Layer).with(is_wanted).with(own).init();
    Ok(())
}

pub fn configure(settings: Settings) {
    *SETTINGS.write() = Some(settings);
    let early = std::mem::take(&mut *EARLY.lock());
    early.into_iter().for_each(write);
    OUTLET.await_writer();
}

pub fn is_configured() -> bool {
    SETTINGS.read().is_some()
}

/// From now on repeats are held back, and neither the log nor a panic's report can block.
pub fn expect_traffic() -> io::Result<()> {
    let mut limiter = LIMITER.lock();
    if limiter.is_none() {
        OUTLET.start_writer()?;
        std::thread::Builder::new().name("log-rounds".to_owned()).spawn(|| {
            loop {
                std::thread::sleep(ROUND);
                end_round();
            }
        })?;
        *limiter = Some(Limiter::default());
        if std::env::var_os("RUST_BACKTRACE").is_none_or(|wanted| wanted == "0") {
            std::panic::set_hook(Box::new(report_panic));
        }
    }
    Ok(())
}

/// A text that was put together at run time may quote a record, and is left out.
fn report_panic(panic: &std::panic::PanicHookInfo<'_>) {
    tracing::error!(
        at = panic.location().map(tracing::field::display),
        error = panic.payload().downcast_ref::<&str>(),
        advice = "report this bug; RUST_BACKTRACE=1 shows more, which may quote a record",
        "logweir panicked; acked records are safe in the buffer"
    );
}

/// Goes on in the file that has the log's name now, as after logrotate.
pub fn reopen() {
    OUTLET.reopen();
}

/// Writes what was held back, and the error that ends the program, if there is one.
pub fn finish(failure: Option<&dyn std::fmt::Display>) {
    end_round();
    if let Some(error) = failure {
        let has_file = HAS_FILE.load(Ordering::Relaxed);
        if has_file || is_json() {
            let advice = "mend the cause, and start it again";
            tracing::error!(target: ON_REQUEST, %error, advice, "logweir ends; the buffer keeps its records");
        }
        if has_file || !is_json() {
            OUTLET.say(format!("error: {error}\n"));
        }
    }
    OUTLET.finish();
}

fn end_round() {
    LIMITER.lock().iter_mut().flat_map(Limiter::end_round).for_each(write);
}

fn shows(level: Level) -> bool {
    SETTINGS.read().is_none_or(|settings| level >= settings.level.unwrap_or_default())
}

fn is_json() -> bool {
    SETTINGS.read().is_some_and(|settings| settings.format == Some(Format::Json))
}

fn render(line: &Line) -> String {
    if is_json() {
        return line.to_json();
    }
    line.to_text(!HAS_FILE.load(Ordering::Relaxed) && io::stderr().is_terminal())
}

fn write(line: Line) {
    if !is_configured() {
        EARLY.lock().push(line);
    } else if shows(line.level) {
        line.tell_followers();
        OUTLET.log(render(&line));
    }
}

struct Layer;

impl<S: Subscriber> tracing_subscriber::Layer<S> for Layer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut line, target) = (Line::of(event), event.metadata().target());
        // Writing under the lock keeps a fault and its recovery in order.
        match LIMITER.lock().as_mut().filter(|_| target != ON_REQUEST) {
            Some(limiter) => {
                line.cut_long_values();
                let lines = limiter.admit(event.metadata().callsite(), line, target == RECOVERY);
                if lines.is_empty() {
                    return;
                }
                lines.into_iter().for_each(write);
            }
            None => write(line),
        }
        OUTLET.await_writer();
    }
}
