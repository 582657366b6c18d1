//! The loop of rounds.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::files::{Files, TICK};
use crate::input::position_file;
use crate::intake::{Feed, Port};
use crate::net::Peer;

const RETRY: Duration = Duration::from_secs(2);

/// After a reload, an input waits here until its predecessor has written its last positions.
static JOURNALS: parking_lot::Mutex<BTreeMap<PathBuf, Arc<Mutex<()>>>> =
    parking_lot::Mutex::new(BTreeMap::new());

pub async fn run(plan: Arc<Plan>, port: Port, stop: CancellationToken) {
    let name = plan.positions.as_deref().unwrap_or(port.name());
    let journal = position_file::path(&port, "tail", name, "jsonl");
    let turn = JOURNALS.lock().entry(journal.clone()).or_default().clone();
    while !stop.is_cancelled() {
        let result = match stop.run_until_cancelled(timeout(RETRY * 5, turn.lock())).await {
            None => return,
            Some(Ok(_turn)) => follow(&plan, &port, journal.clone(), &stop).await,
            Some(Err(_)) => Err(io::Error::other("another input has the same `positions`")),
        };
        if let Err(error) = result {
            report(&port, &error);
            stop.run_until_cancelled(sleep(RETRY)).await;
        }
    }
}

async fn follow(
    plan: &Arc<Plan>,
    port: &Port,
    journal: PathBuf,
    stop: &CancellationToken,
) -> io::Result<()> {
    let own = (plan.clone(), port.clone());
    let mut files = Box::new(spawn_blocking(|| Files::open(own.0, own.1, journal)).await??);
    loop {
        let (is_stopping, mut pause) = (stop.is_cancelled(), TICK);
        let mut outcome;
        (outcome, files) = spawn_blocking(move || (files.round(is_stopping), files)).await?;
        match outcome {
            Ok(pieces) if !pieces.is_empty() => {
                let plan = plan.clone();
                let decode = move |feed: &mut Feed<'_>| {
                    feed.sender_waits();
                    pieces.into_iter().for_each(|piece| plan.decode(&piece, feed));
                };
                let Some(((), receipt)) = port.submit(Peer::LOCAL, decode).await else {
                    return Err(io::Error::other("the lines were not taken"));
                };
                receipt.synced().await;
                let saved;
                (saved, files) = spawn_blocking(move || (files.commit(), files)).await?;
                outcome = saved.map(|()| Vec::new());
                if files.has_backlog() {
                    pause = Duration::ZERO;
                }
            }
            _ if is_stopping => return outcome.map(drop),
            _ => {}
        }
        if let Err(error) = outcome {
            report(port, &error);
            pause = RETRY;
        }
        if !pause.is_zero() {
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }
}

fn report(port: &Port, error: &io::Error) {
    tracing::error!(input = port.name(), %error, advice = "check the data directory's disk, and that logweir's user can read Fluentd's pos_file or Fluent Bit's db", "files are not read while their positions cannot be kept");
}
