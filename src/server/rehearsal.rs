//! Takes records through a configuration's routes, and keeps what would reach the queues.

use std::num::NonZeroU8;
use std::sync::Arc;

use super::{Pipeline, Registry};
use crate::buffer::DeadLetter;
use crate::config::Config;
use crate::event::Batch;
use crate::metrics::Metrics;
use crate::output::Partitions;
use crate::route::{DROPPED_RECORDS, Destination, Router, Start};
use crate::settings::{Error, Result, no_such};

/// Records with their partition key.
type Partitioned = (Arc<str>, Batch);

pub struct Rehearsal {
    /// By the output's name.
    pub outputs: Vec<(String, Vec<Partitioned>)>,
    /// One for each record.
    pub dead_letters: Vec<DeadLetter>,
    pub dropped: u64,
}

struct Collector<'p>(&'p Pipeline, Rehearsal);

impl Rehearsal {
    /// The stages start afresh, and are closed at the end. Without `input`, it is the first.
    pub fn run(
        config: &Config,
        registry: &Registry,
        input: Option<&str>,
        objects: &[serde_json::Value],
        batches: Vec<Batch>,
    ) -> Result<Self> {
        let metrics = Metrics::default();
        let pipeline = Pipeline::compile_for(
            Some(NonZeroU8::MIN),
            config,
            registry,
            &metrics,
            &Default::default(),
        )?;
        pipeline.table.stages().try_for_each(|(.., stage)| stage.factory.rehearse(objects))?;
        let entrance =
            pipeline.inputs.iter().find(|known| input.is_none_or(|name| name == known.name));
        let route = entrance.map(|input| input.route).ok_or_else(|| {
            let names: Vec<_> = pipeline.inputs.iter().map(|input| &input.name).collect();
            Error::new(no_such("input", input.unwrap_or_default(), &names))
        })?;
        let outputs =
            pipeline.outputs.iter().map(|output| (output.name.clone(), Vec::new())).collect();
        let mut collector =
            Collector(&pipeline, Self { outputs, dead_letters: Vec::new(), dropped: 0 });
        let mut router = Router::new(pipeline.table.clone(), 0, metrics.clone());
        batches
            .into_iter()
            .for_each(|batch| router.run(batch, Start::top_of(route), &mut collector));
        router.close(&mut collector);
        Ok(Self { dropped: metrics.total(DROPPED_RECORDS), ..collector.1 })
    }
}

impl Destination for Collector<'_> {
    fn output(&mut self, output: usize, batch: &Batch) {
        let (mut keys, mut start) = (Partitions::default(), 0);
        self.0.outputs[output].output.partition(batch, &mut keys);
        for (key, count) in keys {
            self.1.outputs[output].1.push((key, batch.part(start..start + count)));
            start += count;
        }
    }

    fn dead_letter(&mut self, letter: &DeadLetter, batch: &Batch) {
        self.1.dead_letters.extend(std::iter::repeat_n(letter.clone(), batch.len()));
    }
}
