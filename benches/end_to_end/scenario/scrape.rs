//! Scrapes of many streams, and what they do to the acks of live traffic.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Sizes;
use crate::program::Subject;
use crate::rig::Rig;
use crate::traffic::{self, RECORDS_PER_FRAME};
use crate::workload::{SHIP, Workload};
use crate::{Result, forward, http, report};

/// Each number is a stream. The probe's records are dropped, so that no sync blurs its delays.
const BY_NUMBER: Workload = Workload {
    logweir_steps: "
    - volume: { labels: { seq: $.seq }, max_series: 10000000 }
    - { match: probe, drop: true }",
    ..SHIP
};
const SCRAPES: usize = 11;
const PROBE_EVERY: Duration = Duration::from_millis(1);

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let frames = u64::from(sizes.streams).div_ceil(RECORDS_PER_FRAME);
    Rig::run(logweir, &BY_NUMBER, |rig| {
        rig.sink.open(frames * RECORDS_PER_FRAME)?;
        let numbered = (0..frames).map(|frame| (frame, traffic::pod_of_frame(frame as usize)));
        super::live::send(rig.addresses.input, numbered)?;
        rig.wait_for_arrivals(|tally| tally.is_complete())?;

        let (mut times, mut page) = (Vec::new(), String::new());
        let at_rest = slowest_ack(rig, || {
            std::thread::sleep(Duration::from_secs(2));
            Ok(())
        })?;
        let scraped = slowest_ack(rig, || {
            for _ in 0..SCRAPES {
                let start = Instant::now();
                page = http::get(rig.addresses.metrics, "/metrics")?;
                times.push(start.elapsed());
            }
            Ok(())
        })?;
        let streams = page.matches("\nlogweir_stream_records_total{").count();
        if streams as u64 != frames * RECORDS_PER_FRAME {
            return Err(format!("the scrape has {streams} streams").into());
        }
        times.sort();
        report::figure("streams", streams);
        report::figure("series", page.lines().filter(|line| !line.starts_with('#')).count());
        report::size("size of a scrape", page.len() as u64);
        report::time("median scrape", times[SCRAPES / 2]);
        report::time("slowest scrape", times[SCRAPES - 1]);
        report::time("slowest ack without scrapes", at_rest);
        report::time("slowest ack during them", scraped);
        report::size("peak memory", rig.server.take_peak_memory()?);
        rig.verify_arrivals()
    })
}

/// Sends one record after another for as long as `work` takes.
fn slowest_ack(rig: &Rig, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let (socket, is_over) = (http::connect(rig.addresses.input)?, AtomicBool::new(false));
    let frame = forward::forward_frame("probe", &traffic::records(0..1, traffic::pod_of_frame(0)));
    let probe = || {
        let mut slowest = Duration::ZERO;
        while !is_over.load(Ordering::Relaxed) {
            let start = Instant::now();
            forward::send_with_acks(&socket, std::iter::once(&frame))?;
            slowest = slowest.max(start.elapsed());
            std::thread::sleep(PROBE_EVERY);
        }
        Ok(slowest)
    };
    std::thread::scope(|scope| {
        let probe = scope.spawn(probe);
        let worked = work();
        is_over.store(true, Ordering::Relaxed);
        worked.and(probe.join().expect("the probe does not panic"))
    })
}
