//! Takes records that an output could not deliver through a route.

use std::sync::Arc;

use super::jobs::Jobs;
use crate::event::Batch;
use crate::output::Detours;

pub struct Rerouter(pub(super) Arc<Jobs>, pub(super) tokio::runtime::Handle);

impl Detours for Rerouter {
    fn send(&self, route: &str, batches: Vec<Batch>, note: Vec<u8>) -> bool {
        let route = route.to_owned();
        let job = self.0.run(move |worker| worker.reroute(&route, batches, note));
        let tickets = self.1.block_on(job).flatten();
        tickets.map(|tickets| tickets.iter().for_each(crate::buffer::Ticket::wait)).is_some()
    }
}
