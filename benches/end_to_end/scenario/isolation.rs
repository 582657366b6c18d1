//! Two equal streams into one output, each for its own index, of which one refuses everything.

use std::thread;
use std::time::{Duration, Instant};

use super::lag::Lags;
use super::live::{self, Schedule};
use super::{SETTLING_TIME, Sizes};
use crate::program::Subject;
use crate::record::{PODS, Pod};
use crate::rig::Rig;
use crate::sink::Refusal;
use crate::traffic::RECORDS_PER_FRAME;
use crate::workload::{SHIP, Workload};
use crate::{Result, disk, report};

const BY_NAMESPACE: Workload = Workload { logweir_index: "${$.kubernetes.namespace_name}", ..SHIP };
const REFUSALS: [(u16, &str); 2] =
    [(403, "cluster_block_exception"), (429, "rejected_execution_exception")];
/// After the last frame was due, the refusal ends this much later even if the healthy index waits.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(30);

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let healthy = &PODS[0];
    let refused = PODS.iter().find(|pod| pod.namespace != healthy.namespace);
    let refused = refused.expect("the pods are in several namespaces");
    for (status, error) in REFUSALS {
        println!(" one index answers {status} {error}");
        Rig::run(logweir, &BY_NAMESPACE, |rig| {
            rig.sink.set_refusal(Some(Refusal::new(refused.namespace, status, error)));
            send_both(rig, [healthy, refused], sizes)
        })?;
    }
    Ok(())
}

/// The first pod's index is the healthy one.
fn send_both(rig: &mut Rig, pods: [&'static Pod; 2], sizes: &Sizes) -> Result<()> {
    let (input, frames) = (rig.addresses.input, Schedule::frame_count(sizes));
    rig.sink.open(2 * frames * RECORDS_PER_FRAME)?;
    let schedules = [0, frames].map(|first| Schedule::starting_now(first, sizes));
    rig.while_sending(
        schedules.iter().zip(pods),
        |(schedule, pod)| live::send(input, schedule.paced().map(|frame| (frame, pod))),
        |rig| {
            let mut lags = Lags::of(&schedules[0]);
            watch_refusal(rig, &mut lags, schedules[0].due(frames) + CATCH_UP_LIMIT)?;
            watch_recovery(rig, &mut lags)
        },
    )?;
    rig.verify_arrivals()?;
    report::figure("records, each delivered once", rig.sink.tally().distinct);
    Ok(())
}

fn watch_refusal(rig: &mut Rig, lags: &mut Lags, deadline: Instant) -> Result<()> {
    let queues = rig.server.queues();
    let parked = || disk::used_bytes(&queues.join("parked.logs"));
    let unparked = || disk::used_bytes(&queues).saturating_sub(parked());
    let (mut peak, mut end) = (0, deadline);
    rig.wait_until(|rig| {
        lags.observe(&rig.sink.tally());
        peak = peak.max(unparked());
        if lags.awaited() == 0 {
            end = end.min(Instant::now() + SETTLING_TIME);
        }
        Ok(Instant::now() > end)
    })?;
    let refused = rig.sink.tally().refused;
    if refused == 0 {
        return Err("the sink had nothing to refuse".into());
    }
    report::figure("items refused", refused);
    report::figure("healthy frames undelivered as the refusal ends", lags.awaited());
    report::size("disk for parked records by then", parked());
    report::size("disk for all others by then", unparked());
    report::size("disk for all others at its peak", peak);
    Ok(())
}

fn watch_recovery(rig: &mut Rig, lags: &mut Lags) -> Result<()> {
    rig.sink.set_refusal(None);
    let start = Instant::now();
    rig.wait_for_arrivals(|tally| {
        lags.observe(tally);
        tally.is_complete()
    })?;
    report::time("end of the refusal to last arrival", start.elapsed());
    lags.report("lag of the healthy index", Instant::now());
    report::size("peak memory", rig.server.take_peak_memory()?);

    thread::sleep(SETTLING_TIME);
    report::size("disk afterwards", disk::used_bytes(&rig.server.queues()));
    Ok(())
}
