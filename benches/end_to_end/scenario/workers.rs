//! One tag through a script that keeps no state, with one worker and with two.

use std::time::Duration;

use super::Sizes;
use crate::program::Subject;
use crate::report::Measurement;
use crate::rig::Rig;
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::LUA;
use crate::{Result, report, run};

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let traffic = Traffic::generate(LUA.input, Shape::OneTag, sizes.scripted_records);
    let medians = super::medians_in_turns([1, 2], |&workers| {
        let mut logweir = logweir.clone();
        logweir.conditions.workers = Some(workers);
        measure(&logweir, &traffic)
    })?;
    for (name, (measurement, workers)) in ["one worker", "two workers"].iter().zip(&medians) {
        report::figure(name, measurement);
        let total: Duration = workers.iter().sum();
        let share = |time: &Duration| format!("{:.0}%", time.div_duration_f64(total) * 100.0);
        let shares: Vec<_> = workers.iter().map(share).collect();
        report::figure("  each one's share of the workers' CPU time", shares.join(", "));
    }
    let more = medians[1].0.cpu.div_duration_f64(medians[0].0.cpu) - 1.0;
    report::figure("CPU per event, two against one", format!("{:+.1}%", more * 100.0));
    Ok(())
}

/// Also gives the CPU time of each worker.
fn measure(logweir: &Subject, traffic: &Traffic) -> Result<(Measurement, Vec<Duration>)> {
    Rig::run(logweir, &LUA, |rig| {
        let (input, before) = (rig.addresses.input, rig.server.threads()?);
        let send = |frames: &Vec<_>| traffic.input.send(input, frames);
        let measurement = run::send_and_time(rig, traffic.records, &traffic.senders, send)?;
        let threads = rig.server.threads()?.since(&before);
        let workers = threads.times().filter(|(name, _)| *name == "worker");
        run::verify(rig, logweir.program, &LUA, traffic)?;
        Ok((measurement, workers.map(|(_, time)| time).collect()))
    })
}
