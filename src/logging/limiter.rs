//! Holds back lines that repeat, and counts them. Its owner ends each round.
//!
//! - A *topic* is a place in the code, a `reason`, and the [`PARTS`] of the configuration that a line
//!   names. Senders cannot add topics, and the first line of a topic is always written.
//! - A later warning is written if its `error` is new, or its other text (a tag, a peer). Both have
//!   a few turns a round.
//! - Every line is either written or counted in the `repeats` of a later one.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::{Level, Line};
use crate::event::Time;

/// The fields whose values come from the configuration.
const PARTS: [&str; 8] = ["input", "output", "step", "queue", "script", "at", "server", "address"];
/// Past this, the new topics of a place in the code count as one.
const MAX_TOPICS: usize = 10_000;
const ERRORS_A_ROUND: usize = 8;
const EXAMPLES_A_ROUND: usize = 3;
const NOTICES_A_ROUND: usize = 10;
/// Also bounds the lines of a fault that comes and goes.
const RECOVERIES_A_ROUND: usize = 3;
/// With more parts than this, a fault's repeats are summed up in one line.
const MOST_LISTED: usize = 5;
/// Retries pause for about a round, and must not look like news.
const QUIET_ROUNDS: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// The place in the code, and the reason.
    fault: u64,
    parts: u64,
}

#[derive(Default)]
struct Topic {
    errors: Turns<ERRORS_A_ROUND>,
    examples: Turns<EXAMPLES_A_ROUND>,
    notices: usize,
    is_fault: bool,
    held: Option<Held>,
    quiet_rounds: u8,
}

struct Held {
    last: Line,
    count: u64,
    /// Among all lines.
    position: u64,
}

/// What has had its turn.
#[derive(Default)]
struct Turns<const MOST: usize>(Vec<u64>);

impl<const MOST: usize> Turns<MOST> {
    fn take(&mut self, digest: u64) -> bool {
        let is_new = self.0.len() < MOST && !self.0.contains(&digest);
        self.0.extend(is_new.then_some(digest));
        is_new
    }

    fn make_room(&mut self) {
        if self.0.len() == MOST {
            self.0.clear();
        }
    }
}

#[derive(Default)]
pub struct Limiter {
    topics: HashMap<Key, Topic>,
    lines: u64,
}

impl Limiter {
    /// The lines to write now. One that `is_recovery` makes the faults of its parts news again.
    pub fn admit(&mut self, place: impl Hash, mut line: Line, is_recovery: bool) -> Vec<Line> {
        let parts = digest(PARTS.map(|name| line.text_of(name)));
        let mut key = Key { fault: digest((&place, line.text_of("reason"))), parts };
        if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(&key) {
            key = Key { fault: digest(&place), parts: 0 };
        }
        let topic = self.topics.entry(key).or_default();
        (topic.is_fault, topic.quiet_rounds) = (line.level >= Level::Warn, 0);
        self.lines += 1;
        let is_news = if topic.is_fault {
            topic.errors.take(error_of(&line)) | topic.examples.take(example_of(&line))
        } else {
            topic.notices += 1;
            topic.notices <= if is_recovery { RECOVERIES_A_ROUND } else { NOTICES_A_ROUND }
        };
        if !is_news {
            let count = topic.held.as_ref().map_or(0, |held| held.count) + 1;
            topic.held = Some(Held { last: line, count, position: self.lines });
            return Vec::new();
        }
        let mut lines = Vec::new();
        if is_recovery {
            let ended = self.topics.extract_if(|key, topic| key.parts == parts && topic.is_fault);
            lines = sum_up(ended.filter_map(|(key, topic)| Some((key, topic.held?))));
            line.time = Time::now();
        }
        lines.push(line);
        lines
    }

    /// The lines that tell what was held back.
    pub fn end_round(&mut self) -> Vec<Line> {
        let mut held = Vec::new();
        self.topics.retain(|key, topic| {
            held.extend(topic.held.take().map(|held| (*key, held)));
            topic.errors.make_room();
            topic.examples.make_room();
            (topic.notices, topic.quiet_rounds) = (0, topic.quiet_rounds + 1);
            topic.quiet_rounds < QUIET_ROUNDS
        });
        sum_up(held.into_iter())
    }
}

/// In the order in which they last happened, so that the last line has the present state.
fn sum_up(held: impl Iterator<Item = (Key, Held)>) -> Vec<Line> {
    let mut faults = HashMap::<u64, Vec<Held>>::default();
    held.for_each(|(key, held)| faults.entry(key.fault).or_default().push(held));
    let mut listed = Vec::new();
    for mut parts in faults.into_values() {
        if parts.len() > MOST_LISTED {
            let (affected, count) = (parts.len(), parts.iter().map(|held| held.count).sum());
            parts.sort_by_key(|held| std::cmp::Reverse(held.position));
            parts.truncate(1);
            parts[0].count = count;
            parts[0].last.set("affected", affected);
        }
        listed.append(&mut parts);
    }
    listed.sort_by_key(|held| held.position);
    let summary = |Held { mut last, count, .. }| {
        last.set("repeats", count);
        last.set("last", last.shown_time());
        last.time = Time::now();
        last
    };
    listed.into_iter().map(summary).collect()
}

fn digest(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Sizes, bytes and addresses do not make an error a different one.
fn error_of(line: &Line) -> u64 {
    let words = line.text_of("error").unwrap_or_default().split(' ');
    let constant = words.filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
    constant.fold(0, |sum, word| digest((sum, word)))
}

/// A peer has a new port for each connection.
fn example_of(line: &Line) -> u64 {
    line.fields.iter().fold(0, |sum, (name, value)| match (name.as_str(), value.as_str()) {
        ("peer", Some(peer)) => digest((sum, peer.rsplit_once(':').map(|(host, _)| host))),
        (_, text) => digest((sum, text)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(level: Level, fields: &[(&str, &str)]) -> Line {
        let mut line = Line::new(level);
        fields.iter().for_each(|(name, value)| line.set(name, *value));
        line
    }

    fn warn(limiter: &mut Limiter, fields: &[(&str, &str)]) -> usize {
        limiter.admit("fault", line(Level::Warn, fields), false).len()
    }

    fn numbers(lines: &[Line], name: &str) -> Vec<u64> {
        lines.iter().filter_map(|line| line.fields.get(name)?.as_u64()).collect()
    }

    #[test]
    fn many_tags_are_one_topic_and_hide_no_other_fault() {
        let limiter = &mut Limiter::default();
        let tags = (0..10_000).map(|n| warn(limiter, &[("step", "a"), ("tag", &n.to_string())]));
        assert_eq!((tags.sum::<usize>(), limiter.topics.len()), (3, 1));
        for other in [("step", "b"), ("reason", "timeout"), ("error", "byte 1 is bad")] {
            assert_eq!(warn(limiter, &[("step", "a"), other]), 1);
        }
        assert_eq!(warn(limiter, &[("step", "a"), ("error", "byte 0xab is bad")]), 0);
        assert_eq!(numbers(&limiter.end_round(), "repeats"), [9998]);
        assert!(limiter.end_round().is_empty() && limiter.end_round().is_empty());
        assert!(limiter.topics.is_empty());
    }

    #[test]
    fn each_of_many_outputs_is_named_once_and_then_they_share_a_line() {
        let limiter = &mut Limiter::default();
        for expected in [300, 0, 0] {
            let lines = (0..300).map(|n| warn(limiter, &[("output", &n.to_string())]));
            assert_eq!(lines.sum::<usize>(), expected);
        }
        let lines = limiter.end_round();
        assert_eq!([numbers(&lines, "affected"), numbers(&lines, "repeats")], [[300], [600]]);
        assert_eq!(warn(limiter, &[("output", "7")]), 0);
    }

    #[test]
    fn a_fault_that_comes_and_goes_is_limited_and_ends_on_its_present_state() {
        let (limiter, part) = (&mut Limiter::default(), &[("output", "out")]);
        let mut written = 0;
        for _ in 0..100 {
            written += warn(limiter, part);
            written += limiter.admit("back", line(Level::Info, part), true).len();
        }
        let lines = limiter.end_round();
        assert_eq!((written, numbers(&lines, "repeats")), (7, vec![96, 97]));
        assert_eq!(lines[1].level, Level::Info);
    }

    #[test]
    fn the_topics_are_bounded_and_every_line_is_counted() {
        let limiter = &mut Limiter::default();
        let lines = (0..2 * MAX_TOPICS).map(|n| warn(limiter, &[("at", &n.to_string())]));
        let written: usize = lines.sum();
        assert_eq!(limiter.topics.len(), MAX_TOPICS + 1);
        assert_eq!(numbers(&limiter.end_round(), "repeats"), [(2 * MAX_TOPICS - written) as u64]);
    }
}
