//! logweir, a log aggregator, as a library: for a binary with outputs and stages of your own.
//! docs/extending.md is the guide, and examples/ has one of each.
//!
//! ```no_run
//! logweir::allocator!();
//!
//! fn main() -> std::process::ExitCode {
//!     logweir::main(&logweir::Registry::built_in())
//! }
//! ```
//!
//! | For | Start at |
//! | --- | --- |
//! | The binary | [`Registry`], [`main`], [`allocator!`] |
//! | An output | [`Output`], [`Sink`], [`Answer`], [`JsonLines`] |
//! | A stage | [`StageFactory`], [`Stage`], [`Emitter`], [`Draft`] |
//! | Reading records | [`Batch`], [`Record`], [`Value`] |
//! | Settings | [`FieldPath`], [`Template`], [`Secret`], [`Size`], [`Period`], [`FilePath`], [`Spanned`] |
//! | Counting | [`Metrics`] |

#![warn(missing_docs)]

// The whole public API. A `pub` method of these types is part of it.
pub use {schemars, serde, tokio, tracing};

pub use self::cli::main;
pub use self::event::msgpack::{Members, Token, Value};
pub use self::event::{
    Batch, Draft, EditError, Entry, FieldPath, Record, RecordId, Renderer, Tag, TagError, Template,
    Time,
};
pub use self::metrics::{Counter, Gauge, Metrics};
pub use self::output::{
    Answer, Cause, Commit, JsonLines, Output, OutputContext, Pacing, Partitions, Sink, Verdict,
};
pub use self::server::Registry;
pub use self::settings::{Error, FilePath, Period, Result, Secret, Size, Span, Spanned};
pub use self::stage::{Emitter, Failure, Resume, Stage, StageContext, StageFactory, To};

// Modules are listed from the top down, and each uses only those after it. docs/architecture.md is
// the map.

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;

mod cli;

mod server;

mod sweep;

mod config;

mod input;

mod intake;

mod route;

mod output;

mod stage;

mod expression;

mod buffer;

mod codec;
mod logging;
mod net;

mod event;

mod metrics;
mod resources;
mod settings;
mod threads;

#[doc(hidden)]
pub mod allocator;

#[cfg(test)]
mod architecture;
#[cfg(test)]
mod testing;
