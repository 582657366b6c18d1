//! How long acks take at half of the top rate on `ship`, beside one sync of the same disk.

use std::io::Write;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::Sizes;
use crate::program::Subject;
use crate::rig::Rig;
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::SHIP;
use crate::{Result, disk, forward, http, report, run};

const SYNCS: usize = 300;

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let traffic = Traffic::generate(SHIP.input, Shape::Usual, sizes.acked_records);
    // Until the last ack, as the last delivery also waits for a batch to fill.
    let (_, at_top_rate) = send_over(Duration::ZERO, logweir, &traffic)?;
    let (mut acks, at_half_rate) = send_over(2 * at_top_rate, logweir, &traffic)?;
    let mut syncs = time_syncs(&traffic.senders[0][0], logweir)?;

    let rate = |time: Duration| (traffic.records as f64 / time.as_secs_f64()).round();
    report::figure("top rate, records a second", rate(at_top_rate));
    report::figure("rate of the timed run", rate(at_half_rate));
    report::figure("frames timed", acks.len());
    for (name, times) in [("write of a frame to its ack", &mut acks), ("one sync", &mut syncs)] {
        for (label, time) in report::percentiles(times) {
            report::millis(&format!("{name}, {label}"), time);
        }
    }
    Ok(())
}

/// Spreads each sender's frames evenly over `span`. Tells how long each ack took, and all of them.
fn send_over(
    span: Duration,
    logweir: &Subject,
    traffic: &Traffic,
) -> Result<(Vec<Duration>, Duration)> {
    Rig::run(logweir, &SHIP, |rig| {
        let (input, start, acks) = (rig.addresses.input, Instant::now(), Mutex::new(Vec::new()));
        let send = |(number, frames): (usize, &Vec<Vec<u8>>)| {
            let stream = http::connect(input)?;
            // Agents do not flush in step.
            let phase = number as f64 / traffic.senders.len() as f64;
            for (place, frame) in frames.iter().enumerate() {
                let due = span.mul_f64((place as f64 + phase) / frames.len() as f64);
                thread::sleep(due.saturating_sub(start.elapsed()));
                let sent = Instant::now();
                forward::send_with_acks(&stream, [frame])?;
                let ack = (sent.elapsed(), start.elapsed());
                acks.lock().expect("no sender panics").push(ack);
            }
            Ok(())
        };
        run::send_and_time(rig, traffic.records, traffic.senders.iter().enumerate(), send)?;
        run::verify(rig, logweir.program, &SHIP, traffic)?;
        let (times, ends): (_, Vec<_>) = acks.into_inner()?.into_iter().unzip();
        Ok((times, ends.into_iter().max().unwrap_or_default()))
    })
}

/// Each appends `frame` to a file and syncs it, while nothing else is written.
fn time_syncs(frame: &[u8], logweir: &Subject) -> Result<Vec<Duration>> {
    let mut file = tempfile::tempfile_in(disk::scratch()?)?;
    let sync = |_| {
        let start = Instant::now();
        file.write_all(frame)?;
        file.sync_data()?;
        Ok(start.elapsed() + logweir.conditions.slow_disk.unwrap_or_default())
    };
    (0..SYNCS).map(sync).collect()
}
