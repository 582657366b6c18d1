//! Waits for this replica's turn, and keeps the position safe while it reads.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::health::{Failure, Health, LEASE_RIGHTS};
use super::lease::Election;
use super::local::LocalFile;
use super::position::Positions;
use super::reader::Reader;
use crate::intake::Port;
use crate::net::{Backoff, Peer};

/// Bounds the writes to the API server, and what a crash makes the next reader repeat.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Less than a reload waits for the input that it ends.
const LAST_WRITE: Duration = Duration::from_millis(2500);
/// A replica that reads alone asks for the Lease again after so many of its durations.
const DURATIONS_ALONE: u32 = 20;

pub(super) async fn run(plan: Arc<Plan>, port: Port, stop: CancellationToken) {
    let health = Health::new(&port);
    let Some(client) = stop.run_until_cancelled(connect(&plan, &health)).await else { return };
    let file = LocalFile::of(&port);
    let mut positions = if plan.lease_optional { file.load().await } else { Positions::default() };
    let mut election = Election::new(client.clone(), &plan, port.name());
    let (input, lease) = (port.name(), election.name.clone());
    let reader = |positions, deadline: Instant| Reader {
        plan: &plan,
        port: &port,
        client: &client,
        health: &health,
        stop: &stop,
        positions: watch::Sender::new(positions),
        deadline: deadline.into(),
        storing: RwLock::default(),
    };
    let (mut backoff, mut may_read_alone, mut has_said) = (backoff(), plan.lease_optional, false);
    loop {
        port.admission(Peer::LOCAL, &plan.tag).await;
        let Some(claim) = stop.run_until_cancelled(election.claim(&mut positions)).await else {
            break;
        };
        // Once the Lease has worked a refusal is a fault, and no reason for all replicas to read.
        may_read_alone &= claim.is_err();
        let pause = match claim {
            Ok(Some(deadline)) => {
                tracing::info!(input, lease, "this replica reads the events now");
                let reader = reader(positions, deadline);
                positions = take_turn(&reader, keep_lease(&reader, &mut election)).await;
                tracing::info!(input, lease, "this replica has stopped reading events");
                if !stop.is_cancelled() && !port.admits(Peer::LOCAL, &plan.tag) {
                    release(&mut election, &positions, &health).await;
                }
                backoff.reset();
                Duration::ZERO
            }
            Ok(None) => {
                backoff.reset();
                LOOK_EVERY
            }
            Err(refusal) if may_read_alone && refusal.has_status(403) => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!(input, lease, error = %refusal, advice = LEASE_RIGHTS, "without a Lease each replica reads every event, and keeps its position on its own disk");
                }
                let deadline = Instant::now() + plan.lease_duration * DURATIONS_ALONE;
                let reader = reader(positions, deadline);
                positions = take_turn(&reader, keep_file(&reader, &file)).await;
                save(&file, positions.to_json(), &health).await;
                Duration::ZERO
            }
            Err(failure) => {
                health.keeping_failed(&failure);
                backoff.next_wait()
            }
        };
        stop.run_until_cancelled(sleep(pause)).await;
    }
    release(&mut election, &positions, &health).await;
}

async fn release(election: &mut Election, positions: &Positions, health: &Health) {
    let released = timeout(LAST_WRITE, election.release(positions)).await;
    if let Err(failure) = released.unwrap_or(Err(Failure::Silence)) {
        health.keeping_failed(&failure);
    }
}

fn backoff() -> Backoff {
    Backoff::new(LOOK_EVERY, Duration::from_secs(15))
}

async fn connect(plan: &Plan, health: &Health) -> Client {
    let mut backoff = backoff();
    loop {
        match plan.api.client().await {
            Ok(client) => return client,
            Err(cause) => health.keeping_failed(&Failure::Access(cause)),
        }
        sleep(backoff.next_wait()).await;
    }
}

/// Reads until `keep` ends, the deadline passes or the input stops.
async fn take_turn(reader: &Reader<'_>, keep: impl Future<Output = ()>) -> Positions {
    let deadline = || *reader.deadline.lock();
    let lapse = async {
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
    };
    let end = async {
        tokio::select! {
            () = keep => {}
            () = lapse => {}
            () = reader.stop.cancelled() => {}
        }
    };
    // Not `set`: the input before a reload has the same gauge, and may end later.
    reader.health.leader.inc();
    reader.read_until(end).await;
    reader.health.leader.dec();
    reader.positions.borrow().clone()
}

/// Ends when the Lease is lost, or the buffer has long been full: another replica may have room.
async fn keep_lease(reader: &Reader<'_>, election: &mut Election) {
    let (mut changes, mut had_room) = (reader.positions.subscribe(), Instant::now());
    loop {
        if reader.port.admits(Peer::LOCAL, &reader.plan.tag) {
            had_room = Instant::now();
        } else if had_room.elapsed() >= reader.plan.lease_duration {
            return;
        }
        let _ = timeout(reader.plan.lease_duration / 5, changes.changed()).await;
        let (positions, started) = (changes.borrow_and_update().clone(), Instant::now());
        match election.renew(&positions).await {
            Ok(Some(deadline)) => *reader.deadline.lock() = deadline,
            Ok(None) => return,
            Err(failure) => {
                reader.health.keeping_failed(&failure);
                changes.mark_changed();
            }
        }
        sleep_until(started + SAVE_EVERY.min(reader.plan.lease_duration / 10)).await;
    }
}

async fn keep_file(reader: &Reader<'_>, file: &LocalFile) {
    let mut changes = reader.positions.subscribe();
    while changes.changed().await.is_ok() {
        let positions = changes.borrow_and_update().to_json();
        save(file, positions, reader.health).await;
        sleep(SAVE_EVERY).await;
    }
}

async fn save(file: &LocalFile, positions: String, health: &Health) {
    if let Err(error) = file.save(positions).await {
        health.keeping_failed(&error.into());
    }
}
