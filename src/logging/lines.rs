//! The log's lines as fields: for the JSON format, and for whoever follows the log.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};
use tokio::sync::broadcast;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::Context;

use super::{Format, Level, SETTINGS, TARGET};
use crate::event::Time;

/// A follower that is further behind than this misses lines.
pub const BACKLOG: usize = 1024;

static FOLLOWERS: LazyLock<broadcast::Sender<Arc<Line>>> =
    LazyLock::new(|| broadcast::Sender::new(BACKLOG));

thread_local! {
    static IS_UNFOLLOWED: Cell<bool> = const { Cell::new(false) };
}

pub struct Line {
    pub time: Time,
    pub level: Level,
    /// With the `message`.
    pub fields: Map<String, Value>,
}

pub fn follow() -> broadcast::Receiver<Arc<Line>> {
    FOLLOWERS.subscribe()
}

/// What `work` logs reaches no follower, so that handling the log does not feed it.
pub fn unfollowed<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_UNFOLLOWED.set(self.0);
        }
    }
    let _restore = Restore(IS_UNFOLLOWED.replace(true));
    work()
}

pub(super) struct Layer;

impl<S: Subscriber> tracing_subscriber::Layer<S> for Layer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let may_be_json =
            SETTINGS.read().is_none_or(|settings| settings.format == Some(Format::Json));
        let is_followed = FOLLOWERS.receiver_count() > 0 && !IS_UNFOLLOWED.get();
        if !may_be_json && !is_followed {
            return;
        }
        let level = Level::of(event.metadata());
        let mut line = Line { time: Time::now(), level, fields: Map::new() };
        event.record(&mut line);
        if may_be_json {
            let head =
                [("time", jiff::Timestamp::now().to_string()), ("level", level.name().to_owned())];
            let head = head.into_iter().map(|(key, value)| (key.to_owned(), value.into()));
            let json = Value::Object(head.chain(line.fields.clone()).collect());
            TARGET.lock().write(level, Format::Json, format!("{json}\n").as_bytes());
        }
        if is_followed {
            let _ = FOLLOWERS.send(Arc::new(line));
        }
    }
}

impl Line {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.fields.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }
}
