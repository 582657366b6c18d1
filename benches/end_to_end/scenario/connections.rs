//! Thousands of open connections that all start to send at the same moment, as agents do when
//! their aggregator comes back.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use super::{SETTLING_TIME, Sizes, report_run};
use crate::program::Subject;
use crate::rig::Rig;
use crate::traffic::Traffic;
use crate::workload::SHIP;
use crate::{Result, forward, http, report, run};

const ACCEPT_LIMIT: Duration = Duration::from_secs(30);

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let connections = sizes.connections as usize;
    let traffic = mixed_traffic(connections, sizes.frames);
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    Rig::run(logweir, &SHIP, |rig| {
        report::size("memory without connections", rig.server.memory()?);
        let streams = (0..connections).map(|_| http::connect(rig.addresses.input));
        let streams = streams.collect::<io::Result<Vec<_>>>()?;
        wait_until_accepted(rig, connections)?;
        report::figure("connections", connections);
        report::size("memory before they send", rig.server.memory()?);

        // Threads start one by one. Stopped until the last, the server finds data on all at once.
        let (server, started) = (rig.server.pid(), AtomicUsize::new(0));
        kill_process(server, Signal::STOP)?;
        let senders = streams.iter().zip(&traffic.senders);
        let measurement = run::send_and_time(rig, traffic.records, senders, |(stream, frames)| {
            if started.fetch_add(1, Ordering::Relaxed) + 1 == connections {
                kill_process(server, Signal::CONT)?;
            }
            forward::send_with_acks(stream, frames)
        })?;
        thread::sleep(SETTLING_TIME);
        let idle_memory = rig.server.memory()?;
        drop(streams);

        run::verify(rig, logweir.program, &SHIP, &traffic)?;
        report_run(&measurement);
        report::size("memory once they are idle again", idle_memory);
        Ok(())
    })
}

fn mixed_traffic(connections: usize, frames: u32) -> Traffic {
    let (mut traffic, mut rng) = (Traffic::empty(SHIP.input, connections), Rng::with_seed(0));
    for sender in (0..frames).flat_map(|_| 0..connections) {
        let lengths = frame_lengths(rng.u8(..100));
        let records = traffic.next_frame(rng.u64(lengths));
        traffic.senders[sender].push(SHIP.input.encode(&records));
    }
    traffic
}

/// In records. Most containers log a few lines between flushes, and a few fill Fluent Bit's
/// chunks of 2 MB.
fn frame_lengths(percentile: u8) -> RangeInclusive<u64> {
    match percentile {
        ..50 => 1..=10,
        50..90 => 11..=100,
        90..99 => 101..=700,
        99.. => 701..=3500,
    }
}

/// A connection that waits in the accept queue costs the server nothing, and would flatter it.
fn wait_until_accepted(rig: &mut Rig, connections: usize) -> Result<()> {
    let (start, all) = (Instant::now(), format!("}} {connections}"));
    rig.wait_until(|rig| {
        let page = http::get(rig.addresses.metrics, "/metrics")?;
        let gauge = page.lines().find(|line| line.starts_with("logweir_input_connections{"));
        match gauge.unwrap_or_default() {
            gauge if gauge.ends_with(&all) => Ok(true),
            _ if start.elapsed() < ACCEPT_LIMIT => Ok(false),
            gauge => Err(format!("not all were accepted; is `ulimit -Hn` low? {gauge}").into()),
        }
    })
}
