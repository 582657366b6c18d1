//! One watch for each server and resource, whatever the number of steps and workers.
//!
//! It runs on a thread of its own, and ends with its last subscriber. A reload subscribes its steps
//! before the old ones go, so nothing is listed again unless a step wants other annotations.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::annotations::Choice;
use super::follower;
use super::store::Store;
use crate::metrics::Metrics;
use crate::net::kubernetes::ApiServer;

/// `pods` or `namespaces`.
pub type Resource = &'static str;

type Watches = HashMap<(ApiServer, Resource), Weak<Watch>>;

static WATCHES: LazyLock<Mutex<Watches>> = LazyLock::new(Mutex::default);

/// What one step wants kept.
pub struct Needs {
    pub annotations: Choice,
    pub keep_deleted: Duration,
}

/// What the thread and the subscribers share.
pub struct Board {
    pub api: ApiServer,
    pub resource: Resource,
    pub store: RwLock<Store>,
    needs: Mutex<Vec<Weak<Needs>>>,
    /// Rises when a list is needed.
    pub asked: watch::Sender<u64>,
    /// The last of `asked` that is not worth waiting for: it was listed, or refused for good.
    pub answered: watch::Sender<u64>,
    /// When a page of a list last came.
    pub last_page: Mutex<Option<Instant>>,
}

impl Board {
    pub fn needs(&self) -> Vec<Arc<Needs>> {
        self.needs.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

struct Watch {
    board: Arc<Board>,
    _stop: DropGuard,
}

pub struct Subscription {
    watch: Arc<Watch>,
    _needs: Arc<Needs>,
    /// The list that it needs, if it is the first to.
    awaits: u64,
}

impl Subscription {
    pub fn new(
        api: &ApiServer,
        resource: Resource,
        needs: Arc<Needs>,
        metrics: &Metrics,
    ) -> std::io::Result<Self> {
        let (key, mut watches) = ((api.clone(), resource), WATCHES.lock());
        watches.retain(|_, watch| watch.strong_count() > 0);
        if let Some(watch) = watches.get(&key).and_then(Weak::upgrade) {
            drop(watches);
            let board = &watch.board;
            let is_kept =
                needs.annotations.is_within(board.needs().iter().map(|it| &it.annotations));
            board.needs.lock().retain(|needs| needs.strong_count() > 0);
            board.needs.lock().push(Arc::downgrade(&needs));
            board.asked.send_if_modified(|asked| {
                *asked += u64::from(!is_kept);
                !is_kept
            });
            let awaits = *board.asked.borrow();
            return Ok(Self { watch, _needs: needs, awaits });
        }
        let board = Arc::new(Board {
            api: api.clone(),
            resource,
            store: RwLock::new(Store::blind()),
            needs: Mutex::new(vec![Arc::downgrade(&needs)]),
            asked: watch::Sender::new(1),
            answered: watch::Sender::new(0),
            last_page: Mutex::default(),
        });
        let stop = CancellationToken::new();
        let work = stop.clone().run_until_cancelled_owned(follower::run(board.clone(), metrics));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        crate::threads::spawn_essential("kubernetes", move || _ = runtime.block_on(work))?;
        let watch = Arc::new(Watch { board, _stop: stop.drop_guard() });
        watches.insert(key, Arc::downgrade(&watch));
        Ok(Self { watch, _needs: needs, awaits: 1 })
    }

    pub fn store(&self) -> &RwLock<Store> {
        &self.watch.board.store
    }

    pub fn last_page(&self) -> Option<Instant> {
        *self.watch.board.last_page.lock()
    }

    pub async fn listed(&self) {
        let mut answered = self.watch.board.answered.subscribe();
        _ = answered.wait_for(|&answered| answered >= self.awaits).await;
    }
}
