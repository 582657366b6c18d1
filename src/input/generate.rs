//! Makes records at a steady rate, as a heartbeat or to try a pipeline.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::{Input, Started, submit_own};
use crate::event::Tag;
use crate::intake::Port;
use crate::net::Peer;
use crate::settings::{Result, Spanned};

/// A second's records are made at once.
const MAX_RATE: u32 = 100_000;

/// Makes records at a steady rate. See [Inputs](inputs.md#generate).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The tag of all records.
    tag: Spanned<String>,
    /// JSON objects, each written as text. They take turns.
    records: Spanned<Vec<String>>,
    /// How many it makes a second, at most 100,000. Default: `1`.
    per_second: Option<Spanned<NonZeroU32>>,
    /// It ends after this many, until the next start.
    total: Option<usize>,
    /// A field that counts the records, from zero at each start.
    count_key: Option<String>,
}

struct Plan {
    tag: Tag,
    records: Vec<Map<String, Value>>,
    per_second: usize,
    total: usize,
    count_key: Option<String>,
}

pub struct Generate(Arc<Plan>);

pub fn build(
    Settings { tag, records, per_second, total, count_key }: Settings,
) -> Result<Generate> {
    if let Some(rate) = per_second.as_ref().filter(|rate| rate.value.get() > MAX_RATE) {
        return Err(rate
            .span
            .error(format!("the rate may be {MAX_RATE} records a second at most")));
    }
    let parsed = records.value.iter().map(|text| serde_json::from_str(text).ok());
    let parsed = parsed.collect::<Option<Vec<_>>>().filter(|parsed| !parsed.is_empty());
    Ok(Generate(Arc::new(Plan {
        tag: Tag::new(&tag.value).map_err(|error| tag.span.error(error))?,
        records: parsed.ok_or_else(|| records.span.error("expected one or more JSON objects"))?,
        per_second: per_second.map_or(1, |rate| rate.value.get() as usize),
        total: total.unwrap_or(usize::MAX),
        count_key,
    })))
}

impl Plan {
    fn record(&self, count: usize) -> Map<String, Value> {
        let mut record = self.records[count % self.records.len()].clone();
        record.extend(self.count_key.clone().map(|key| (key, count.into())));
        record
    }
}

impl Input for Generate {
    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let plan = self.0.clone();
        let task = async move {
            let mut seconds = tokio::time::interval(Duration::from_secs(1));
            seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
            for first in (0..plan.total).step_by(plan.per_second) {
                let turn = async {
                    seconds.tick().await;
                    port.admission(Peer::LOCAL, &plan.tag).await;
                };
                if stop.run_until_cancelled(turn).await.is_none() {
                    break;
                }
                let (plan, counts) = (plan.clone(), first..plan.total.min(first + plan.per_second));
                let make =
                    move || counts.map(|it| (plan.tag.clone(), None, plan.record(it))).collect();
                submit_own(&port, make).await;
            }
        };
        Ok(Started { address: None, task: Box::pin(task) })
    }
}
