//! Lists a resource page by page, and then follows its changes.
//!
//! `kube`'s own watcher cannot tell when a quiet watch works again, and a list there has no timeout.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::watch::{Board, Needs};
use super::wire::{Described, Page};
use crate::event::Time;
use crate::logging::RECOVERY;
use crate::metrics::{Counter, Gauge, Metrics};
use crate::net::{Backoff, root_cause};

const PAGE: u32 = 500;
/// The server is asked to end each watch after this, so a longer silence is a dead connection.
const WATCH_SECONDS: u32 = 45;
const PATIENCE: Duration = Duration::from_secs(60);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const FREE_EVERY: u32 = 60;

enum Fault {
    /// The server no longer has the changes since our version.
    Expired,
    /// There is no way to ask.
    Setup(String),
    Denied(String),
    Other(String),
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                401 | 403 => Self::Denied(status.message),
                410 => Self::Expired,
                // After its storage was restored from a backup.
                504 if status.message.contains("Too large resource version") => Self::Expired,
                code => Self::Other(format!("status {code}: {}", status.message)),
            },
            // It would quote the object.
            kube::Error::SerdeError(_) => Self::Other("the answer is not Kubernetes' JSON".into()),
            error => Self::Other(root_cause(&error)),
        }
    }
}

async fn in_time<T>(work: impl Future<Output = kube::Result<T>>) -> Result<T, Fault> {
    let late = |_| Fault::Other(format!("no answer within {} s", PATIENCE.as_secs()));
    Ok(timeout(PATIENCE, work).await.map_err(late)??)
}

fn now() -> i64 {
    Time::now().seconds()
}

fn keeper(needs: Vec<Arc<Needs>>) -> impl Fn(&str) -> bool {
    move |name| needs.iter().any(|needs| needs.annotations.has(name))
}

struct Follower {
    board: Arc<Board>,
    /// What the store is up to date with. Without one, it takes a list.
    version: Option<String>,
    last_heard: i64,
    has_complained: bool,
    backoff: Backoff,
    up: Arc<Gauge>,
    lists: Counter,
    failures: Counter,
}

pub fn run(board: Arc<Board>, metrics: &Metrics) -> impl Future<Output = ()> + use<> {
    let api = board.api.to_string();
    let labels = [("api", api.as_str()), ("resource", board.resource)];
    let counts = ["live", "deleted"].map(|state| {
        let labels = [labels[0], labels[1], ("state", state)];
        metrics.held_gauge(
            "logweir_kubernetes_objects",
            "Pods or namespaces that are known.",
            &labels,
        )
    });
    let counter = |name, help| metrics.counter(name, help, &labels);
    let follower = Follower {
        board: board.clone(),
        version: None,
        last_heard: i64::MIN,
        has_complained: false,
        backoff: Backoff::new(Duration::from_millis(500), Duration::from_secs(15)),
        up: metrics.held_gauge("logweir_kubernetes_watch_up", "1 while changes arrive.", &labels),
        lists: counter("logweir_kubernetes_lists_total", "Whole lists that were read."),
        failures: counter("logweir_kubernetes_watch_failures_total", "Failed lists and watches."),
    };
    async move {
        futures_util::future::join(follower.run(), tidy(&board, counts)).await;
    }
}

async fn tidy(board: &Board, gauges: [Arc<Gauge>; 2]) {
    for round in (1..=FREE_EVERY).cycle() {
        sleep(TIDY_EVERY).await;
        let keep = board.needs().iter().map(|needs| needs.keep_deleted).max().unwrap_or_default();
        let mut store = board.store.write();
        store.forget_deleted_before(now().saturating_sub_unsigned(keep.as_secs()));
        if round == FREE_EVERY {
            store.free_memory();
        }
        gauges.iter().zip(store.counts()).for_each(|(gauge, count)| gauge.set(count as i64));
    }
}

impl Follower {
    async fn run(mut self) {
        let mut asked = self.board.asked.subscribe();
        loop {
            let request = *asked.borrow_and_update();
            tokio::select! {
                () = self.follow(request) => {}
                _ = asked.changed() => self.version = None,
            }
        }
    }

    /// Goes on until a fault, and the wait after it.
    async fn follow(&mut self, request: u64) {
        let Err(fault) = self.try_to_follow(request).await;
        self.board.store.write().lose_sight(self.last_heard);
        self.up.set(0);
        if matches!(fault, Fault::Setup(_) | Fault::Denied(_)) {
            self.board.answered.send_replace(request);
        }
        let complaint = match fault {
            Fault::Expired => None,
            Fault::Setup(error) => {
                Some((error, "run in a pod with a service account's token, or set `api`"))
            }
            Fault::Denied(error) => Some((
                error,
                "check the token, and grant list and watch on this resource in a ClusterRole; the chart does with `rbac.metadata: true`",
            )),
            Fault::Other(error) => Some((
                error,
                "check the way to the API server; until then, new pods' records get only what their tag says",
            )),
        };
        if let Some((error, advice)) = complaint {
            let (api, resource) = (&self.board.api, self.board.resource);
            tracing::warn!(%api, resource, error, advice, "Kubernetes cannot be watched");
            self.has_complained = true;
            self.failures.inc();
        } else {
            self.version = None;
        }
        sleep(self.backoff.next_wait()).await;
    }

    async fn try_to_follow(&mut self, request: u64) -> Result<std::convert::Infallible, Fault> {
        let client = self.board.api.client().await.map_err(Fault::Setup)?;
        let path = Request::new(format!("/api/v1/{}", self.board.resource));
        if self.version.is_none() {
            self.version = Some(self.list(&client, &path).await?);
            self.board.answered.send_replace(request);
        }
        loop {
            let earliest_next = Instant::now() + Duration::from_secs(1);
            self.watch(&client, &path).await?;
            self.backoff.reset();
            sleep_until(earliest_next).await;
        }
    }

    async fn list(&mut self, client: &Client, path: &Request) -> Result<String, Fault> {
        let (mut parameters, began) = (ListParams::default().limit(PAGE), now());
        self.board.store.write().lose_sight(self.last_heard);
        self.board.store.write().begin_list();
        loop {
            let request = path.list(&parameters).map_err(kube::Error::BuildRequest)?;
            let page: Page = in_time(client.request(request)).await?;
            *self.board.last_page.lock() = Some(Instant::now());
            let keeps = keeper(self.board.needs());
            for described in page.items.unwrap_or_default() {
                self.board.store.write().put(&described, &keeps, began);
            }
            if page.metadata.next.is_empty() {
                self.board.store.write().end_list(now());
                self.last_heard = began;
                self.lists.inc();
                return Ok(page.metadata.resource_version);
            }
            parameters.continue_token = Some(page.metadata.next);
        }
    }

    async fn watch(&mut self, client: &Client, path: &Request) -> Result<(), Fault> {
        let parameters = WatchParams::default().timeout(WATCH_SECONDS);
        let request = path.watch(&parameters, self.version.as_deref().unwrap_or_default());
        let request = request.map_err(kube::Error::BuildRequest)?;
        let mut events = pin!(in_time(client.request_events::<Described>(request)).await?);
        // What was missed comes first, or else the news that it is lost.
        let mut catching_up = Some(Instant::now() + Duration::from_millis(250));
        loop {
            let event = tokio::select! {
                biased;
                event = in_time(async { events.next().await.transpose() }) => event?,
                () = sleep_until(catching_up.unwrap_or_else(Instant::now)), if catching_up.is_some() => {
                    catching_up = None;
                    self.note_success();
                    continue;
                }
            };
            let (keeps, now) = (keeper(self.board.needs()), now());
            self.version = Some(match event {
                None => return Ok(()),
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                Some(WatchEvent::Bookmark(mark)) => mark.metadata.resource_version,
                Some(WatchEvent::Added(it) | WatchEvent::Modified(it)) => {
                    self.board.store.write().put(&it, &keeps, now);
                    it.metadata.resource_version
                }
                Some(WatchEvent::Deleted(it)) => {
                    self.board.store.write().delete(&it, &keeps, now);
                    it.metadata.resource_version
                }
            });
            if catching_up.is_none() {
                self.last_heard = now;
            }
        }
    }

    fn note_success(&mut self) {
        self.board.store.write().regain_sight();
        self.last_heard = now();
        self.up.set(1);
        if std::mem::take(&mut self.has_complained) {
            let (api, resource) = (&self.board.api, self.board.resource);
            tracing::info!(target: RECOVERY, %api, resource, "Kubernetes is watched again");
        }
    }
}
