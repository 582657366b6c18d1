//! A long outage of the destination, a crash, and then the drain beside live traffic.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{iter, thread};

use bytesize::ByteSize;

use super::lag::Lags;
use super::live::{self, Schedule};
use super::{SETTLING_TIME, Sizes};
use crate::program::Subject;
use crate::record::{NODE_COUNT, Record};
use crate::rig::Rig;
use crate::traffic::{RECORDS_PER_FRAME, pod_of_frame};
use crate::workload::SHIP;
use crate::{Result, disk, http, report, verify};

/// Listing hundreds of chunk files more often would take CPU from the server.
const DISK_POLL: Duration = Duration::from_millis(100);

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    ensure_room(sizes.backlog_size)?;
    Rig::run(logweir, &SHIP, |rig| {
        let frames = fill(rig, sizes.backlog_size)?;
        crash_and_send(rig, frames)?;
        drain(rig, frames + 1, sizes)?;

        rig.verify_arrivals()?;
        let record = |seq| Record::new(seq, pod_of_frame((seq / RECORDS_PER_FRAME) as usize));
        verify::documents(&rig.sink.take_samples(), record, &SHIP, logweir.program)?;
        report::figure("records, each delivered once", rig.sink.tally().distinct);
        Ok(())
    })
}

/// By default, one queue may take only about two thirds of the free room.
fn ensure_room(size: ByteSize) -> Result<()> {
    let folder = disk::scratch()?;
    let (free, needed) = (ByteSize(disk::free_bytes(folder)?), ByteSize(size.0.saturating_mul(2)));
    if free < needed {
        return Err(format!("{} has {free} free, and needs {needed}", folder.display()).into());
    }
    Ok(())
}

fn send(input: SocketAddr, frames: impl Iterator<Item = u64>) -> Result<()> {
    live::send(input, frames.map(|frame| (frame, pod_of_frame(frame as usize))))
}

/// Tells how many frames it took. All of them were acked.
fn fill(rig: &mut Rig, size: ByteSize) -> Result<u64> {
    let (input, queues, start) = (rig.addresses.input, rig.server.queues(), Instant::now());
    let (frames, is_full) = (AtomicU64::new(0), AtomicBool::new(false));
    let next_frame =
        || (!is_full.load(Ordering::Relaxed)).then(|| frames.fetch_add(1, Ordering::Relaxed));
    let watch = |rig: &mut Rig| {
        rig.wait_until(|_| {
            thread::sleep(DISK_POLL);
            Ok(disk::used_bytes(&queues) >= size.0)
        })?;
        is_full.store(true, Ordering::Relaxed);
        Ok(())
    };
    rig.while_sending(0..NODE_COUNT, |_| send(input, iter::from_fn(next_frame)), watch)?;

    let frames = frames.into_inner();
    report::figure("backlog, records", frames * RECORDS_PER_FRAME);
    report::size("backlog on disk", disk::used_bytes(&queues));
    report::time("filling it", start.elapsed());
    report::size("peak memory while filling", rig.server.take_peak_memory()?);
    Ok(frames)
}

fn crash_and_send(rig: &mut Rig, frame: u64) -> Result<()> {
    rig.server.kill();
    disk::drop_from_page_cache(&rig.server.queues())?;

    let (input, start) = (rig.addresses.input, Instant::now());
    rig.server.start_again()?;
    rig.server.wait_until_ready(|| http::connect(input).is_ok())?;
    send(input, iter::once(frame))?;
    report::time("start after kill -9 to first ack", start.elapsed());

    thread::sleep(SETTLING_TIME);
    report::size("peak memory after the start", rig.server.take_peak_memory()?);
    Ok(())
}

fn drain(rig: &mut Rig, frames: u64, sizes: &Sizes) -> Result<()> {
    let (input, opened) = (rig.addresses.input, Instant::now());
    rig.sink.open((frames + Schedule::frame_count(sizes)) * RECORDS_PER_FRAME)?;
    // Live traffic starts after the server's pause between retries, which is no part of its lag.
    rig.wait_for_arrivals(|tally| tally.distinct > 0)?;
    report::time("destination up to first delivery", opened.elapsed());

    let (start, schedule) = (Instant::now(), Schedule::starting_now(frames, sizes));
    let (mut lags, mut old_frames, mut drained) = (Lags::of(&schedule), 0..frames, start);
    let watch = |rig: &mut Rig| {
        rig.wait_for_arrivals(|tally| {
            lags.observe(tally);
            while !old_frames.is_empty() && live::has_arrived(old_frames.start, tally) {
                (old_frames.start, drained) = (old_frames.start + 1, Instant::now());
            }
            tally.is_complete()
        })
    };
    rig.while_sending([schedule.paced()], |frames| send(input, frames), watch)?;
    report::time("draining", drained - start);
    lags.report("lag of live records meanwhile", drained);
    report::size("peak memory while draining", rig.server.take_peak_memory()?);

    thread::sleep(SETTLING_TIME);
    report::size("memory afterwards", rig.server.memory()?);
    report::size("disk afterwards", disk::used_bytes(&rig.server.queues()));
    Ok(())
}
