//! Charges records to their owners' shares of the buffer, in the queues that they really reach.
//!
//! A record is recognised by its [`Origin`], since copies have other ids. Its position alone would not
//! do: a step that holds records gives out those of many frames together.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::buffer::{Claim, Queue, Share};
use crate::event::{Batch, Origin};

/// Those of one job.
#[derive(Default)]
pub struct Claims {
    /// For the batch under way.
    owners: HashMap<Origin, SmallVec<[Arc<Claim>; 1]>>,
    /// They count until the job has appended its records.
    open: Vec<Arc<Claim>>,
    /// Bytes by target and the share's address.
    charges: HashMap<(usize, usize), (Arc<Share>, u64)>,
}

impl Claims {
    pub fn start_batch(&mut self) {
        self.owners.clear();
    }

    pub fn add(&mut self, origin: Origin, claim: Arc<Claim>) {
        if !self.open.last().is_some_and(|last| Arc::ptr_eq(last, &claim)) {
            self.open.push(claim.clone());
        }
        let owners = self.owners.entry(origin).or_default();
        if !owners.iter().any(|known| Arc::ptr_eq(&known.share, &claim.share)) {
            owners.push(claim);
        }
    }

    pub fn note_queued(&mut self, target: usize, batch: &Batch) {
        if self.owners.is_empty() {
            return;
        }
        for record in batch.records() {
            for claim in self.owners.get(&record.entry.origin()).into_iter().flatten() {
                let charge = self.charges.entry((target, Arc::as_ptr(&claim.share).addr()));
                charge.or_insert_with(|| (claim.share.clone(), 0)).1 += record.size() as u64;
            }
        }
    }

    /// To be called after the appends to these targets' queues.
    pub fn settle(&mut self, queues: &[(usize, Arc<Queue>)]) {
        for ((target, _), (share, bytes)) in self.charges.drain() {
            let fed = queues.iter().filter(|(fed, _)| *fed == target);
            fed.for_each(|(_, queue)| share.charge(queue, bytes));
        }
        self.owners.clear();
        self.open.clear();
    }
}
