//! Queues records that have been through another program's routes already.

use std::io;

use super::Replayer;
use super::replay::Resumption;
use super::worker::{Worker, rejected_entry};
use crate::buffer::{DeadLetter, Level};
use crate::codec::forward::EntryFault;
use crate::event::{Batch, Tag, Time};
use crate::route::Start;

/// Stands for the input in metrics and dead letters.
const INPUT: &str = "buffer import";

pub struct Load {
    pub batches: Vec<Batch>,
    /// Entries that are no records.
    pub rejected: Vec<(Tag, Vec<u8>, EntryFault)>,
}

impl Load {
    pub fn records(&self) -> u64 {
        (self.batches.iter().map(Batch::len).sum::<usize>() + self.rejected.len()) as u64
    }
}

impl Replayer {
    pub fn has_room(&self, output: &str) -> bool {
        let shared = self.0.current();
        let found = shared.outputs.iter().find(|known| known.name() == output);
        found.is_none_or(|output| output.queues().main.account().level() == Level::Open)
    }

    /// Sends the records to the top of `route`, or else to `output`, and ends when they are synced.
    pub async fn import(
        &self,
        load: Load,
        output: String,
        route: Option<String>,
    ) -> io::Result<()> {
        let job = move |worker: &mut Worker| worker.import(load, &output, route.as_deref());
        self.0.jobs.run(job).await.ok_or_else(|| io::Error::other("the server is stopping"))?
    }
}

impl Worker {
    fn import(&mut self, load: Load, output: &str, route: Option<&str>) -> io::Result<()> {
        let shared = self.shared();
        let start = || match route {
            Some(name) => {
                let found = shared.table.routes.iter().position(|route| route.name == name);
                found.map(|route| Resumption::Step(Start::top_of(route)))
            }
            None => shared
                .outputs
                .iter()
                .position(|known| known.name() == output)
                .map(Resumption::Output),
        };
        start().ok_or_else(|| {
            io::Error::other(format!("a reload has changed the output {output:?}"))
        })?;
        super::port::records_counter(&shared.metrics, INPUT).inc_by(load.records());
        for batch in load.batches {
            self.resume(batch, start(), &[]);
        }
        for (tag, raw, fault) in load.rejected {
            let letter = DeadLetter::new("input", INPUT, fault.reason(), &fault.to_string());
            self.refuse(&letter, &rejected_entry(&tag, &raw, Time::now()));
        }
        self.sync();
        Ok(())
    }
}
