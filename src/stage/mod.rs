//! The contract of a stage, and the built-in ones.

pub mod branch;
pub mod condition;
mod digest;
pub mod edit;
mod emitter;
pub mod fingerprint;
mod forecast;
pub mod grep;
mod held;
pub mod kubernetes;
mod labels;
pub mod log_to_metrics;
pub mod lua;
pub mod multiline;
pub mod parse;
mod pause;
pub mod quota;
pub mod redact;
pub mod rewrite_tag;
pub mod sample;
mod selection;
pub mod transform;
pub mod volume;

use std::time::Instant;

pub use emitter::{Emitted, Emitter, Failure, Resume, To};
pub use forecast::{Forecast, TagSketch};
pub use held::{Held, HoldGroup, Holding, Join, Sighting, Trail, Visit};
pub use pause::{Brake, Pause};

use crate::event::Batch;
use crate::metrics::Metrics;
use crate::settings::{Result, Spanned};

/// What a stage's constructor gets besides its settings.
pub struct StageContext<'a> {
    /// The name of the step.
    pub name: &'a str,
    /// For metrics of its own.
    pub metrics: &'a Metrics,
}

/// Ends when a stage is ready for records, or has waited long enough.
pub type Readiness = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// A stage as it was configured. It never changes, and makes the instances that do the work.
pub trait StageFactory: Send + Sync {
    /// Makes the instance of one worker.
    fn instantiate(&self) -> Result<Box<dyn Stage>>;

    /// Begins what it needs from outside. A server calls it for each pipeline that has the stage,
    /// and gives that pipeline no record before the stage is ready.
    #[doc(hidden)]
    fn start(&self) -> std::io::Result<Option<Readiness>> {
        Ok(None)
    }

    /// In place of `start` for `logweir test`, with the test's Kubernetes objects.
    #[doc(hidden)]
    fn rehearse(&self, _objects: &[serde_json::Value]) -> Result<()> {
        Ok(())
    }

    /// Whether one instance must see all records. Otherwise each worker gets its own.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether it may give records another tag.
    fn retags(&self) -> bool {
        false
    }

    /// Whether it may call [`Emitter::hold`]. It is then shared, and gets a queue for what it holds.
    #[doc(hidden)]
    fn holds(&self) -> bool {
        false
    }

    /// The routes that it may send records to. [`Resume::Route`] counts in this list.
    fn routes(&self) -> Vec<Spanned<String>> {
        Vec::new()
    }

    /// For `logweir check --tag`. It may list too much, and never too little. `is_own_output` is
    /// as in [`Emitter::is_own_output`].
    #[doc(hidden)]
    fn forecast(&self, _tag: &TagSketch, _is_own_output: bool) -> Forecast {
        let mut forecast = Forecast::to_routes(self.routes().len(), &TagSketch::default());
        if self.retags() && forecast.exits.is_empty() {
            forecast.exits.push((TagSketch::default(), Resume::Top));
        }
        forecast
    }

    /// Whether a reload must build it anew, although its settings and the files that they name are
    /// unchanged.
    #[doc(hidden)]
    fn is_outdated(&self) -> bool {
        false
    }

    /// The files that it has read so far beside those that its settings name.
    #[doc(hidden)]
    fn late_files(&self) -> Option<crate::settings::Files> {
        None
    }

    /// Takes over from the stage of the same step that a reload replaces. The reload may still fail,
    /// so `earlier` must stay as it is.
    #[doc(hidden)]
    fn inherit(&mut self, _earlier: &dyn StageFactory) {}

    /// Where `logweir throttle` reaches it.
    #[doc(hidden)]
    fn quota(&self) -> Option<&quota::Quota> {
        None
    }

    /// What `logweir check` says about it, a line each.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Passes, changes, retags or drops records, before they are buffered.
pub trait Stage: Send {
    /// Settles each record of `batch` exactly once, through `out`. If it does not, or panics,
    /// nothing that it gave counts and the whole batch has failed. Senders wait for it, so it must
    /// not block.
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>);

    /// Called a few times a second.
    #[doc(hidden)]
    fn tick(&mut self, _now: Instant, _out: &mut Emitter<'_>) {}

    /// The last call. Records that are still held afterwards come back at the next start. A stage that
    /// holds records also gets it when its queue is full, and must be able to go on afterwards.
    #[doc(hidden)]
    fn close(&mut self, _out: &mut Emitter<'_>) {}
}
