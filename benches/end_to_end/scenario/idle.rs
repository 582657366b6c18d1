//! The CPU time of a server that has done the `mission` workload, and whose senders fall silent.

use std::time::Duration;
use std::{io, thread};

use super::{SETTLING_TIME, Sizes};
use crate::program::Subject;
use crate::record::NODE_COUNT;
use crate::rig::Rig;
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::MISSION;
use crate::{Result, forward, http, report, run};

/// A frame of every pod.
const RECORDS: u64 = 100_000;
const SILENCE: Duration = Duration::from_secs(10);

pub fn run(logweir: &Subject, _: &Sizes) -> Result<()> {
    let traffic = Traffic::generate(MISSION.input, Shape::Usual, RECORDS);
    Rig::run(logweir, &MISSION, |rig| {
        let streams = (0..NODE_COUNT).map(|_| http::connect(rig.addresses.input));
        let streams = streams.collect::<io::Result<Vec<_>>>()?;
        let senders = streams.iter().zip(&traffic.senders);
        run::send_and_time(rig, RECORDS, senders, |(stream, frames)| {
            forward::send_with_acks(stream, frames)
        })?;
        thread::sleep(SETTLING_TIME);

        let before = rig.server.threads()?;
        thread::sleep(SILENCE);
        let threads = rig.server.threads()?.since(&before);
        report::figure("open connections", streams.len());
        report::millis(&format!("CPU time in {SILENCE:?}"), threads.total());
        for (name, time) in threads.times().filter(|(_, time)| !time.is_zero()) {
            report::millis(&format!("  of a thread `{name}`"), time);
        }
        report::size("memory", rig.server.memory()?);
        drop(streams);
        run::verify(rig, logweir.program, &MISSION, &traffic)
    })
}
