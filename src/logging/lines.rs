//! A line of the log: its fields, its two formats, and who follows it.
//!
//! In both formats a line is one line of printable text, whatever its values hold.

use std::cell::Cell;
use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};
use tokio::sync::broadcast;
use tracing::Event;
use tracing::field::{Field, Visit};

use super::Level;
use crate::event::Time;

/// A follower that is further behind than this misses lines.
pub const BACKLOG: usize = 1024;
const MAX_VALUE_BYTES: usize = 5000;

static FOLLOWERS: LazyLock<broadcast::Sender<Arc<Line>>> =
    LazyLock::new(|| broadcast::Sender::new(BACKLOG));

thread_local! {
    static IS_UNFOLLOWED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone)]
pub struct Line {
    pub time: Time,
    pub level: Level,
    /// With the `message`.
    pub fields: Map<String, Value>,
    is_followed: bool,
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

impl Line {
    pub(super) fn new(level: Level) -> Self {
        Self { time: Time::now(), level, fields: Map::new(), is_followed: !IS_UNFOLLOWED.get() }
    }

    pub(super) fn of(event: &Event<'_>) -> Self {
        let mut line = Self::new(Level::of(event.metadata()));
        event.record(&mut line);
        line
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.to_owned(), value.into());
    }

    pub(super) fn text_of(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }

    pub(super) fn cut_long_values(&mut self) {
        for value in self.fields.values_mut() {
            if let Value::String(text) = value
                && text.len() > MAX_VALUE_BYTES
            {
                *text = format!("{}...", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]);
            }
        }
    }

    pub(super) fn tell_followers(&self) {
        if self.is_followed && FOLLOWERS.receiver_count() > 0 {
            let _ = FOLLOWERS.send(Arc::new(self.clone()));
        }
    }

    pub(super) fn shown_time(&self) -> String {
        format!("{:.6}", self.time.timestamp().unwrap_or_default())
    }

    pub(super) fn to_text(&self, in_colour: bool) -> String {
        let mut level = format!("{:>5}", self.level.name().to_uppercase());
        if in_colour {
            level = format!("\x1b[{}m{level}\x1b[0m", [34, 32, 33, 31][self.level as usize]);
        }
        let mut text = format!("{} {level} ", self.shown_time());
        for letter in self.text_of("message").unwrap_or_default().chars() {
            if is_printable(letter) {
                text.push(letter)
            } else {
                text.extend(letter.escape_debug())
            }
        }
        for (name, value) in self.fields.iter().filter(|(name, _)| *name != "message") {
            let _ = match value.as_str() {
                Some(address) if address.parse::<SocketAddr>().is_ok() => {
                    write!(text, " {name}={address}")
                }
                Some(words) => write!(text, " {name}={words:?}"),
                None => write!(text, " {name}={value}"),
            };
        }
        text + "\n"
    }

    pub(super) fn to_json(&self) -> String {
        let head = [("time", self.shown_time()), ("level", self.level.name().to_owned())];
        let head = head.into_iter().map(|(key, value)| (key.to_owned(), value.into()));
        let mut text = String::new();
        // JSON itself allows some characters that terminals obey.
        for letter in Value::Object(head.chain(self.fields.clone()).collect()).to_string().chars() {
            if is_printable(letter) {
                text.push(letter);
            } else {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    let _ = write!(text, "\\u{unit:04x}");
                }
            }
        }
        text + "\n"
    }
}

fn is_printable(letter: char) -> bool {
    matches!(letter, '"' | '\'' | '\\') || letter.escape_debug().len() == 1
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_breaks_a_line_or_reaches_the_terminal() {
        let hostile = "é\n\r\x1b[2J\u{9b}\u{7f}\u{2028}\u{202e}\u{e0001}\" forged=\"1";
        let mut line = Line { time: Time::EPOCH, ..Line::new(Level::Warn) };
        line.set("message", "a\n\x1b\"b\"");
        line.set("tag", hostile);
        line.set("peer", "[::1]:5");
        line.set("records", 2);
        let expected = r#"1970-01-01T00:00:00.000000Z  WARN a\n\u{1b}"b" tag="é\n\r\u{1b}[2J\u{9b}\u{7f}\u{2028}\u{202e}\u{e0001}\" forged=\"1" peer=[::1]:5 records=2"#;
        assert_eq!(line.to_text(false), format!("{expected}\n"));
        let json = line.to_json();
        assert!(json.trim_end().chars().all(|letter| matches!(letter, ' '..='~' | 'é')), "{json}");
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["tag"], hostile);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        let mut line = Line::new(Level::Warn);
        line.set("tag", "€".repeat(1 << 20));
        line.cut_long_values();
        assert_eq!(line.text_of("tag").unwrap(), "€".repeat(MAX_VALUE_BYTES / 3) + "...");
    }
}
