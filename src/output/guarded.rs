//! Stands between the delivery loop and an output of another binary, whose bugs must neither end
//! the process nor lose a record.
//!
//! After a bug the sink is dropped, and the next one is opened with the last good checkpoint. A panic
//! may be the doing of one record, so the commit is sent again in halves.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Answer, Cause, Commit, Output, Pacing, Partitions, Sink, Verdict};
use crate::event::Batch;

pub const BUG: &str = "output_bug";
/// The partition of records that the output has failed to give one.
const NO_PARTITION: &str = "\0none";
const MAX_CHECKPOINT_BYTES: usize = 4000;
/// How long a sink may keep its worker before the log says so.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Guarded {
    pub name: Arc<str>,
    pub output: Arc<dyn Output>,
}

fn caught<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}

impl Output for Guarded {
    fn pacing(&self) -> Pacing {
        let pacing = self.output.pacing();
        // With none of any of these, nothing would ever be sent.
        Pacing {
            max_bytes: pacing.max_bytes.max(1),
            max_records: pacing.max_records.max(1),
            workers: pacing.workers.max(1),
            most_workers: pacing.most_workers.max(1),
            ..pacing
        }
    }

    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        let counted = caught(|| {
            self.output.partition(batch, keys);
            keys.0.iter().try_fold(0, |sum, (_, count)| count.checked_add(sum))
        });
        if counted.flatten() != Some(batch.len()) {
            keys.0 = vec![(NO_PARTITION.into(), batch.len())];
        }
    }

    fn open(&self, checkpoint: &[u8], runtime: &Handle) -> io::Result<Box<dyn Sink>> {
        let mut sink = GuardedSink {
            guarded: self.clone(),
            runtime: runtime.clone(),
            folder: None,
            checkpoint: checkpoint.to_vec(),
            sink: None,
            records: 0,
            failure: None,
            busy_since: Arc::default(),
        };
        runtime.spawn(watch(self.name.clone(), Arc::downgrade(&sink.busy_since)));
        sink.call(|_| ())?;
        Ok(Box::new(sink))
    }
}

async fn watch(output: Arc<str>, busy_since: Weak<Mutex<Option<Instant>>>) {
    while let Some(since) = busy_since.upgrade().map(|since| *since.lock()) {
        if let Some(time) = since.map(|since| since.elapsed()).filter(|time| *time >= PATIENCE) {
            tracing::warn!(
                output = &*output,
                seconds = time.as_secs(),
                advice = "give its code a timeout; if it hangs for good, only a restart ends that",
                "an output has not answered yet; its records stay in the buffer"
            );
        }
        tokio::time::sleep(PATIENCE / 6).await;
    }
}

struct GuardedSink {
    guarded: Guarded,
    runtime: Handle,
    folder: Option<PathBuf>,
    checkpoint: Vec<u8>,
    sink: Option<Box<dyn Sink>>,
    /// Written since the last commit.
    records: usize,
    /// The next commit's answer, if that is known already.
    failure: Option<Answer>,
    busy_since: Arc<Mutex<Option<Instant>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the output's code panicked")]
struct Panicked;

fn suspect(detail: impl ToString) -> Answer {
    Answer::Split(Verdict::Suspect(Cause::new(BUG, detail)))
}

fn answer_to(error: io::Error) -> Answer {
    error.downcast::<Panicked>().map_or_else(|it| Answer::Failed(Cause::new("open", it)), suspect)
}

impl GuardedSink {
    /// Opens a sink first, if there is none.
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Sink) -> T) -> io::Result<T> {
        *self.busy_since.lock() = Some(Instant::now());
        let result = caught(|| {
            let _within = self.runtime.enter();
            if self.sink.is_none() {
                let mut sink = self.guarded.output.open(&self.checkpoint, &self.runtime)?;
                self.folder.iter().try_for_each(|folder| sink.resume(folder))?;
                self.sink = Some(sink);
            }
            Ok(call(self.sink.as_deref_mut().expect("just opened")))
        });
        *self.busy_since.lock() = None;
        result.unwrap_or_else(|| {
            self.drop_sink();
            Err(io::Error::other(Panicked))
        })
    }

    fn drop_sink(&mut self) {
        caught(|| self.sink = None);
    }

    fn checked_commit(&mut self, records: usize) -> Result<Commit, Answer> {
        self.failure.take().map_or(Ok(()), Err)?;
        let commit = self.call(|sink| sink.commit()).map_err(answer_to)?;
        let fault = match (&commit.answer, &commit.checkpoint) {
            (answer, _) if !answer.fits(records) => {
                format!("the output's verdicts do not match its {records} records")
            }
            (_, Some(checkpoint)) if checkpoint.len() > MAX_CHECKPOINT_BYTES => {
                format!("the output's checkpoint is over {MAX_CHECKPOINT_BYTES} bytes")
            }
            _ => return Ok(commit),
        };
        Err(Answer::Failed(Cause::new(BUG, fault)))
    }
}

impl Sink for GuardedSink {
    fn resume(&mut self, folder: &Path) -> io::Result<()> {
        self.call(|sink| sink.resume(folder))??;
        self.folder = Some(folder.to_owned());
        Ok(())
    }

    fn write(&mut self, partition: &str, batch: &Batch, records: Range<usize>) {
        self.records += records.len();
        if partition == NO_PARTITION {
            self.failure = Some(suspect("the output did not give each record one partition"));
        } else if self.failure.is_none() {
            let written = self.call(|sink| sink.write(partition, batch, records));
            self.failure = written.err().map(answer_to);
        }
    }

    fn size(&self) -> usize {
        self.sink.as_ref().and_then(|sink| caught(|| sink.size())).unwrap_or(0)
    }

    fn commit(&mut self) -> Commit {
        let records = std::mem::take(&mut self.records);
        let commit = self.checked_commit(records).unwrap_or_else(|answer| {
            self.drop_sink();
            answer.into()
        });
        commit.checkpoint.iter().for_each(|checkpoint| self.checkpoint.clone_from(checkpoint));
        commit
    }

    fn lease_finished(&mut self) {
        if self.sink.is_some() {
            // The panic is in the log, and no record depends on this call.
            let _ = self.call(|sink| sink.lease_finished());
        }
    }

    fn destination<'k>(&self, partition: &'k str) -> Option<&'k str> {
        let sink = self.sink.as_ref().filter(|_| partition != NO_PARTITION)?;
        caught(|| sink.destination(partition))?
    }
}
