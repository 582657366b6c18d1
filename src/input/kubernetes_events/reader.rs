//! Lists and watches events during one turn, and stores those that are new.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::{ListMeta, Request};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::event::{Event, parse_version};
use super::health::{Failure, Health, within};
use super::position::{ALL_NAMESPACES, Position, Positions};
use crate::event::{Batch, Entry, Slice, Store, Time};
use crate::intake::{Feed, Port};
use crate::net::{Backoff, Peer};

const PAGE_EVENTS: u32 = 500;
/// The server ends a watch after this long, which tells a quiet cluster from a dead connection.
const WATCH_SECONDS: u32 = 60;
const PATIENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const GONE: u16 = 410;

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Event>,
}

impl Page {
    fn version(&self) -> Result<u64, Failure> {
        parse_version(self.metadata.resource_version.as_deref().unwrap_or_default())
            .map_err(unusable)
    }
}

fn unusable(cause: impl ToString) -> Failure {
    Failure::Answer(cause.to_string())
}

pub struct Reader<'a> {
    pub plan: &'a Plan,
    pub port: &'a Port,
    pub client: &'a Client,
    pub health: &'a Health,
    pub stop: &'a CancellationToken,
    pub positions: watch::Sender<Positions>,
    /// Nothing is stored from then on, since another replica may be reading.
    pub deadline: Mutex<Instant>,
    /// Held from handing records over until the position is past them.
    pub storing: RwLock<()>,
}

impl Reader<'_> {
    /// Reads until `end`, and returns with the positions just past all that was stored.
    pub async fn read_until(&self, end: impl Future<Output = ()>) {
        let settled = async {
            end.await;
            self.storing.write().await
        };
        tokio::select! {
            biased;
            _ = settled => {}
            _ = join_all(self.plan.scopes.iter().map(|scope| self.follow(scope))) => {}
        }
    }

    async fn follow(&self, scope: &str) {
        let mut backoff = Backoff::new(SHORTEST_ROUND, Duration::from_secs(30));
        loop {
            let started = Instant::now();
            match self.round(scope).await {
                Ok(()) => {
                    backoff.reset();
                    sleep_until(started + SHORTEST_ROUND).await;
                }
                Err(failure) => {
                    self.health.reading_failed(scope, &failure);
                    sleep(backoff.next_wait()).await;
                }
            }
        }
    }

    async fn round(&self, scope: &str) -> Result<(), Failure> {
        // A watch from a version that lies ahead is no error: it is silent until then.
        let reached = self.positions.borrow().highest_version(scope);
        if reached > 0 && self.page(scope, 1, None).await?.version()? < reached {
            self.health.gap(scope, "the cluster's store went back to an older version");
            self.positions.send_modify(|positions| positions.forget(scope));
        }
        if self.position(scope).needs_list() {
            self.list(scope).await?;
        }
        match self.watch(scope).await {
            Err(failure) if failure.has_status(GONE) => self.list(scope).await,
            outcome => outcome,
        }
    }

    fn position(&self, scope: &str) -> Position {
        self.positions.borrow().of(scope)
    }

    async fn page(&self, scope: &str, limit: u32, next: Option<String>) -> Result<Page, Failure> {
        let options = ListParams { limit: Some(limit), continue_token: next, ..Default::default() };
        let request = events_in(scope).list(&options).map_err(kube::Error::BuildRequest)?;
        let text = within(PATIENCE, self.client.request_text(request)).await?;
        serde_json::from_str(&text).map_err(unusable)
    }

    async fn list(&self, scope: &str) -> Result<(), Failure> {
        let before = self.position(scope);
        let (mut next, mut newest, mut is_seamless) = (None, None, before.newest.is_none());
        loop {
            let page = self.page(scope, PAGE_EVENTS, next).await?;
            let (version, events) = (page.version()?, page.items);
            is_seamless |= events.iter().any(|event| {
                event.version <= before.version || before.newest.as_ref() == Some(&event.uid)
            });
            newest = newest.max(events.iter().map(|it| (it.version, it.uid.clone())).max());
            next = page.metadata.continue_.filter(|token| !token.is_empty());
            if next.is_some() {
                let Some(last) = events.last().map(|event| event.key.clone()) else { continue };
                self.store(scope, events, |position| position.note_page(last, version)).await?;
                continue;
            }
            let after = Position::after_list(version, newest.map(|(_, uid)| uid));
            self.store(scope, events, |position| *position = after).await?;
            if !is_seamless {
                self.health.gap(scope, "the last event that was read has expired since");
            }
            return Ok(());
        }
    }

    async fn watch(&self, scope: &str) -> Result<(), Failure> {
        let mut position = self.position(scope);
        let request = events_in(scope)
            .watch(&WatchParams::default().timeout(WATCH_SECONDS), &position.version.to_string())
            .map_err(kube::Error::BuildRequest)?;
        let changes = within(PATIENCE, self.client.request_events::<Event>(request)).await?;
        let mut changes = pin!(changes.ready_chunks(PAGE_EVENTS as usize));
        while let Some(chunk) =
            timeout(PATIENCE, changes.next()).await.map_err(|_| Failure::Silence)?
        {
            let mut events = Vec::new();
            let outcome =
                chunk.into_iter().try_for_each(|change| apply(change?, &mut position, &mut events));
            // A watch that gives only an error must not count as a success.
            if outcome.is_ok() || !events.is_empty() {
                self.store(scope, events, |stored| stored.clone_from(&position)).await?;
            }
            outcome?;
        }
        self.health.succeeded();
        Ok(())
    }

    /// Waits for room, and for the sync of the new ones among `events`. Then it moves the position.
    async fn store(
        &self,
        scope: &str,
        mut events: Vec<Event>,
        advance: impl FnOnce(&mut Position),
    ) -> Result<(), Failure> {
        let (tag, quirks, now) = (self.plan.tag.clone(), self.plan.quirks, Time::now());
        events.retain(|event| {
            !self.positions.borrow().covers(&event.key, event.version)
                && self.plan.max_age.is_none_or(|age| now.since(event.time(quirks)) <= age)
        });
        if !events.is_empty() {
            self.port.admission(Peer::LOCAL, &tag).await;
        }
        let _storing = self.storing.read().await;
        if self.stop.is_cancelled() || Instant::now() >= *self.deadline.lock() {
            return Err(Failure::NotStored);
        }
        if !events.is_empty() {
            let feed = move |feed: &mut Feed<'_>| {
                let (mut bodies, now) = (Vec::new(), feed.now());
                let entry = |event: Event| {
                    let (start, time) = (bodies.len(), event.time(quirks));
                    let id = event.id(&tag, time);
                    event.write(quirks, &mut bodies);
                    Entry::new(id, time, now, Slice::new(0, start..bodies.len()))
                };
                let entries = events.into_iter().map(entry).collect();
                feed.sender_waits();
                feed.push(Batch { tag, entries, store: Store::new([bodies.into()]) });
            };
            let ((), receipt) =
                self.port.submit(Peer::LOCAL, feed).await.ok_or(Failure::NotStored)?;
            receipt.synced().await;
        }
        self.positions.send_modify(|positions| advance(positions.edit(scope)));
        self.health.succeeded();
        Ok(())
    }
}

fn events_in(scope: &str) -> Request {
    Request::new(match scope {
        ALL_NAMESPACES => "/api/v1/events".to_owned(),
        namespace => format!("/api/v1/namespaces/{namespace}/events"),
    })
}

/// An update is one more occurrence. A deletion is none: it is how every event ends.
fn apply(
    change: WatchEvent<Event>,
    position: &mut Position,
    occurrences: &mut Vec<Event>,
) -> Result<(), Failure> {
    match change {
        WatchEvent::Added(event) | WatchEvent::Modified(event) => {
            (position.version, position.newest) = (event.version, Some(event.uid.clone()));
            occurrences.push(event);
        }
        WatchEvent::Deleted(event) => {
            position.version = event.version;
            position.newest.take_if(|newest| *newest == event.uid);
        }
        WatchEvent::Bookmark(mark) => {
            position.version = parse_version(&mark.metadata.resource_version).map_err(unusable)?;
        }
        WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
    }
    Ok(())
}
