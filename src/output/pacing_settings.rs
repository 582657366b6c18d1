//! The settings that every output has, for the delivery loop.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fallbacks, Pacing};
use crate::settings::{Period, Size, Spanned, TextOr};

/// The keys that stand beside an output's kind.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PacingSettings {
    /// The size of a request.
    batch: BatchSettings,
    /// The most requests in flight. Parked records have one more. Default: 4 for `opensearch` with
    /// `create`, else 1.
    workers: Option<std::num::NonZeroU8>,
    /// What follows a request that fails.
    retry: RetrySettings,
    /// While the output's queue is full, senders wait. With `drop`, new records for it are acked,
    /// dropped and counted. With `drop_oldest`, [old ones](outputs.md#limits-and-fallbacks) make
    /// room.
    pub when_full: WhenFull,
    /// The output's queue is full at this many bytes on disk, even if the buffer has room.
    max_size: Option<Size>,
    /// A route for the records that the destination rejects, as they were queued. Default: they
    /// become dead letters.
    on_error: Option<Spanned<String>>,
    /// For the import of a Fluentd's chunks. As text, it is the `path`.
    fluentd_buffer: Option<TextOr<FluentdBuffer>>,
}

/// What the import of a Fluentd's chunks needs to know of an output.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FluentdBuffer {
    /// Where Fluentd has kept them: a folder, or a file name with a `*`.
    pub path: Option<std::path::PathBuf>,
    /// The route that has the steps that belong to the output, and ends in it.
    pub route: Option<Spanned<String>>,
    /// The output writes just this field, so a line in a chunk is its text.
    pub line_field: Option<String>,
}

/// What happens to new records while the output's queue is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Block,
    Drop,
    DropOldest,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchSettings {
    /// Bytes before compression, give or take a record. Default: `2MiB`; `1MiB` for `stdout` and
    /// `loki`, `8MiB` for `file`, `256MiB` for `arrow_file`; less in [a small container](operations.md#in-a-container).
    max_size: Option<Size>,
    /// The most records. Default: 10,000; 50,000 for `file`; no limit for `arrow_file`.
    max_records: Option<NonZeroUsize>,
    /// How long a request waits to fill. Default: `1s`; `10ms` for `stdout`, `60s` for `arrow_file`.
    max_wait: Option<Period>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RetrySettings {
    /// The first pause. It doubles each time, with jitter. Default: `250ms`.
    first_wait: Option<Period>,
    /// The longest pause. Default: `10s`.
    max_wait: Option<Period>,
    /// Once all requests have failed for this long, records of that age
    /// [are given up](outputs.md#limits-and-fallbacks). Default: never.
    give_up_after: Option<Period>,
    /// A route for the records that are given up. Default: they become dead letters.
    then_to: Option<Spanned<String>>,
}

impl PacingSettings {
    pub const KEYS: [&str; 7] =
        ["batch", "workers", "retry", "when_full", "max_size", "on_error", "fluentd_buffer"];

    pub fn fluentd_buffer(&self) -> FluentdBuffer {
        match &self.fluentd_buffer {
            Some(TextOr::Text(path)) => {
                FluentdBuffer { path: Some(path.into()), ..Default::default() }
            }
            Some(TextOr::Map(settings)) => settings.clone(),
            None => FluentdBuffer::default(),
        }
    }

    pub fn fallbacks(&self) -> crate::settings::Result<Fallbacks> {
        let RetrySettings { give_up_after, then_to, .. } = &self.retry;
        if let Some(route) = then_to.as_ref().filter(|_| give_up_after.is_none()) {
            return Err(route.span.error("`then_to` needs `give_up_after`"));
        }
        let name =
            |route: &Option<Spanned<String>>| route.as_ref().map(|route| route.value.clone());
        Ok(Fallbacks {
            max_size: self.max_size.map(|size| size.0),
            drops_oldest: self.when_full == WhenFull::DropOldest,
            give_up_after: give_up_after.map(|patience| patience.0),
            then_to: name(then_to),
            on_error: name(&self.on_error),
        })
    }

    pub fn routes(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.on_error.iter().chain(&self.retry.then_to)
    }

    pub fn over(&self, defaults: Pacing) -> Pacing {
        let first_retry_wait =
            self.retry.first_wait.map_or(defaults.first_retry_wait, |wait| wait.0);
        let workers = self.workers.map_or(defaults.workers, |workers| workers.get().into());
        Pacing {
            max_bytes: self.batch.max_size.map_or(defaults.max_bytes, Size::bytes),
            max_records: self.batch.max_records.map_or(defaults.max_records, NonZeroUsize::get),
            max_wait: self.batch.max_wait.map_or(defaults.max_wait, |wait| wait.0),
            workers: workers.min(defaults.most_workers),
            keeps_order: defaults.keeps_order && workers == 1,
            most_workers: defaults.most_workers,
            first_retry_wait,
            longest_retry_wait: self
                .retry
                .max_wait
                .map_or(defaults.longest_retry_wait.max(first_retry_wait), |wait| wait.0),
        }
    }
}
