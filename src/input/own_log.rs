//! logweir's own log as records.
//!
//! It cannot feed itself: what is logged while its records are routed does not come back, and the
//! warnings of deliveries are held back when they repeat. The log never waits for it, so lines can be skipped.

use std::io;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio_util::sync::CancellationToken;

use super::{Input, Started, submit_own};
use crate::event::Tag;
use crate::intake::Port;
use crate::logging::{self, Level, Line};
use crate::net::Peer;
use crate::settings::{Error, Result};

/// Lines gather for this long, which also bounds their rate.
const GATHER_TIME: Duration = Duration::from_millis(200);

/// Makes a record of each line of [logweir's own log](own-log.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The level follows it, after a dot. Default: `logweir`.
    tag_prefix: Option<String>,
}

/// The tag of each level.
pub struct OwnLog(Vec<Tag>);

pub fn build(settings: Settings) -> Result<OwnLog> {
    let prefix = settings.tag_prefix.unwrap_or_else(|| "logweir".to_owned());
    let tag = |level: &Level| Tag::new(&format!("{prefix}.{}", level.name())).map_err(Error::new);
    Level::ALL.iter().map(tag).collect::<Result<_>>().map(OwnLog)
}

impl Input for OwnLog {
    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let (tags, mut log) = (self.0.clone(), logging::follow());
        let skipped = port.metrics().counter(
            "logweir_own_log_skipped_lines_total",
            "Lines that came too fast, or while their output was full.",
            &[("input", port.name())],
        );
        let task = async move {
            let mut is_last = false;
            while !is_last {
                let mut lines = Vec::new();
                match stop.run_until_cancelled(log.recv()).await {
                    Some(Ok(line)) => lines.push(line),
                    Some(Err(RecvError::Lagged(count))) => skipped.inc_by(count),
                    Some(Err(RecvError::Closed)) | None => {}
                }
                is_last = stop.run_until_cancelled(tokio::time::sleep(GATHER_TIME)).await.is_none();
                for _ in 0..=log.len().min(logging::BACKLOG) {
                    match log.try_recv() {
                        Ok(line) => lines.push(line),
                        Err(TryRecvError::Lagged(count)) => skipped.inc_by(count),
                        Err(_) => break,
                    }
                }
                let refused = lines
                    .extract_if(.., |line| !port.admits(Peer::LOCAL, &tags[line.level as usize]));
                skipped.inc_by(refused.count() as u64);
                let record = |line: &Line| {
                    (tags[line.level as usize].clone(), Some(line.time), line.fields.clone())
                };
                let records = lines.iter().map(|line| record(line)).collect();
                submit_own(&port, || records).await;
            }
        };
        Ok(Started { address: None, task: Box::pin(task) })
    }
}
