//! Where signals, the control socket and HTTP reach the server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::status::Status;
use super::upkeep::{Chore, Progress};

const EXPIRE_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

pub enum Order {
    /// With the caller, if one waits for the outcome.
    Reload(Option<oneshot::Sender<Result<Reloaded, String>>>),
    Flush,
    /// Leaves an output's records in the buffer at its first failure.
    Stop,
    /// A stop after which the data directory may not be opened again soon.
    Retire,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reloaded {
    /// Settings that have changed, and keep their old values until the next start.
    pub need_restart: Vec<String>,
}

#[derive(Clone)]
pub struct Desk {
    status: watch::Sender<Arc<Status>>,
    /// One chore runs at a time, and no queue is closed under it.
    turn: Arc<Mutex<()>>,
    orders: mpsc::UnboundedSender<Order>,
    /// Records are taken from then on.
    pub(super) started: CancellationToken,
    /// Known at once, also while the server is busy with an earlier order.
    pub(super) stop_ordered: CancellationToken,
    pub(super) stop_repeated: CancellationToken,
}

impl Desk {
    pub(super) fn new(status: Status) -> (Self, mpsc::UnboundedReceiver<Order>) {
        let (orders, inbox) = mpsc::unbounded_channel();
        let (status, (turn, started, stop_ordered, stop_repeated)) =
            (watch::Sender::new(status.into()), Default::default());
        (Self { status, turn, orders, started, stop_ordered, stop_repeated }, inbox)
    }

    pub(super) fn status(&self) -> Arc<Status> {
        self.status.borrow().clone()
    }

    pub(super) fn publish(&self, status: Status) {
        self.status.send_replace(status.into());
    }

    pub(super) fn turn_if_free(&self) -> Option<MutexGuard<'_, ()>> {
        self.turn.try_lock().ok()
    }

    /// A server that is stopping takes no more.
    pub fn order(&self, order: Order) {
        if matches!(order, Order::Stop | Order::Retire) {
            if self.stop_ordered.is_cancelled() {
                self.stop_repeated.cancel();
            }
            self.stop_ordered.cancel();
        }
        let _ = self.orders.send(order);
    }

    pub async fn reload(&self) -> Result<Reloaded, String> {
        let (caller, outcome) = oneshot::channel();
        self.order(Order::Reload(Some(caller)));
        outcome.await.unwrap_or_else(|_| Err("the server is stopping".to_owned()))
    }

    pub async fn perform(
        &self,
        chore: Chore,
        report: impl FnMut(Progress) + Send + 'static,
    ) -> io::Result<Value> {
        let _turn = self.turn.lock().await;
        self.status().upkeep.perform(chore, report).await
    }

    pub(super) async fn expire_dead_letters(self) {
        let mut changes = self.status.subscribe();
        loop {
            let (turn, upkeep) = (self.turn.lock().await, self.status().upkeep.clone());
            let age = upkeep.dead_letters_expire_after;
            if let Some(age) = age
                && let Ok(Err(error)) =
                    tokio::task::spawn_blocking(move || upkeep.expire(age)).await
            {
                tracing::error!(%error, advice = "check the data directory's disk", "cannot delete expired dead letters; they stay");
            }
            drop(turn);
            let pause = age.map_or(Duration::MAX, |age| (age / 4).min(EXPIRE_AT_LEAST_EVERY));
            let _ = tokio::time::timeout(pause, changes.changed()).await;
        }
    }
}
