//! Rates and trends, from one overview to the next.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::metrics::{StreamFigures, Volume};
use crate::output::{Standing, State};
use crate::server::Overview;

const HISTORY: usize = 12;
/// A younger stream has no past to be compared with. In seconds.
const SHORTEST_PAST: f64 = 10.0;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Order {
    #[default]
    Bytes,
    Records,
}

/// Per second.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rate {
    pub records: f64,
    pub bytes: f64,
}

impl Rate {
    /// `None` if the counts have started over.
    fn between(before: Volume, after: Volume, seconds: f64) -> Option<Self> {
        Some(Self {
            records: after.records.checked_sub(before.records)? as f64 / seconds,
            bytes: after.bytes.checked_sub(before.bytes)? as f64 / seconds,
        })
    }

    pub fn of(self, order: Order) -> f64 {
        match order {
            Order::Bytes => self.bytes,
            Order::Records => self.records,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trend {
    New,
    Silent,
    /// The rate now, over the stream's average until then.
    Times(f64),
}

#[derive(Default)]
pub struct Course {
    /// The latest last.
    pub rates: Vec<Rate>,
    average: Option<Rate>,
}

impl Course {
    pub fn trend(&self, order: Order) -> Option<Trend> {
        let rate = self.rates.last()?;
        Some(match self.average {
            _ if rate.records == 0.0 => Trend::Silent,
            Some(average) => Trend::Times(rate.of(order) / average.of(order)),
            None => Trend::New,
        })
    }
}

pub fn ails(output: &Standing) -> bool {
    output.is_full || output.state != State::Ok
}

pub struct Watch {
    pub latest: Overview,
    /// One for each of its streams.
    courses: Vec<Course>,
    earlier: Option<Overview>,
    /// Why there is no newer overview.
    pub lost: Option<String>,
}

impl Watch {
    pub fn new(latest: Overview) -> Self {
        let courses = latest.streams.iter().map(|_| Course::default()).collect();
        Self { latest, courses, earlier: None, lost: None }
    }

    pub fn advance(&mut self, next: Overview) {
        let (then, seconds) = (self.latest.time, next.time - self.latest.time);
        if seconds <= 0.0 || self.lost.is_some() {
            // The clock was set back, or the server may be another one.
            return *self = Self::new(next);
        }
        let known = self.latest.streams.iter().zip(self.courses.drain(..));
        let mut known: HashMap<_, _> =
            known.map(|(it, course)| ((&it.step, &it.labels), (it.received, course))).collect();
        let follow = |stream: &StreamFigures, known: Option<(Volume, Course)>| {
            let past = then - stream.first_seen?;
            // One that has only now become loud enough to be listed has no rate yet.
            let (before, Course { mut rates, .. }) =
                known.or((past <= 0.0).then(Default::default))?;
            rates.push(Rate::between(before, stream.received, seconds)?);
            rates.drain(..rates.len().saturating_sub(HISTORY));
            let average = Rate::between(Volume::default(), before, past);
            Some(Course { rates, average: average.filter(|_| past >= SHORTEST_PAST) })
        };
        let courses =
            next.streams.iter().map(|it| follow(it, known.remove(&(&it.step, &it.labels))));
        self.courses = courses.map(Option::unwrap_or_default).collect();
        self.earlier = Some(std::mem::replace(&mut self.latest, next));
    }

    /// The loudest now first. Equal ones stay in the server's order.
    pub fn streams(&self, order: Order) -> Vec<(&StreamFigures, &Course)> {
        let mut streams: Vec<_> = self.latest.streams.iter().zip(&self.courses).collect();
        let rate = |course: &Course| course.rates.last().map_or(0.0, |rate| rate.of(order));
        streams.sort_by(|a, b| rate(b.1).total_cmp(&rate(a.1)));
        streams
    }

    /// Those in the worst trouble first, and then the busiest.
    pub fn outputs(&self) -> Vec<&Standing> {
        let mut outputs: Vec<_> = self.latest.outputs.iter().collect();
        outputs.sort_by_key(|it| {
            let lag = ails(it).then_some(it.lag_seconds as u64);
            Reverse((it.is_full, it.state == State::Failing, lag, it.received_records))
        });
        outputs
    }

    /// Of all streams of a step.
    pub fn total_rate(&self, total: &StreamFigures) -> Option<Rate> {
        let earlier = self.earlier.as_ref()?;
        let before = earlier.volume.iter().find(|before| before.step == total.step)?;
        Rate::between(before.received, total.received, self.latest.time - earlier.time)
    }

    /// Records per second.
    pub fn output_rate(&self, output: &Standing, count: fn(&Standing) -> u64) -> Option<f64> {
        let earlier = self.earlier.as_ref()?;
        let before = earlier.outputs.iter().find(|before| before.name == output.name)?;
        Some(count(output).checked_sub(count(before))? as f64 / (self.latest.time - earlier.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stream has its name, its first time, and its records.
    fn overview(time: f64, streams: &[(&str, f64, u64)]) -> Overview {
        let stream = |&(name, first_seen, records): &(&str, f64, u64)| StreamFigures {
            labels: vec![("tag".to_owned(), name.to_owned())],
            received: Volume { records, bytes: records * 10 },
            first_seen: Some(first_seen),
            ..StreamFigures::default()
        };
        Overview { time, streams: streams.iter().map(stream).collect(), ..Overview::default() }
    }

    #[test]
    fn streams_are_ranked_by_their_rate_and_compared_with_their_past() {
        let before = [("idle", 0.0, 9000), ("rising", 0.0, 1000), ("restarted", 0.0, 50)];
        let mut watch = Watch::new(overview(100.0, &before));
        let after = [
            ("idle", 0.0, 9000),
            ("rising", 0.0, 1060),
            ("restarted", 101.0, 1),
            ("unlisted", 0.0, 500),
            ("new", 101.0, 80),
        ];
        watch.advance(overview(102.0, &after));
        let streams = watch.streams(Order::Bytes).into_iter().map(|(stream, course)| {
            let rate = course.rates.last().map(|rate| rate.records);
            (&*stream.labels[0].1, rate, course.trend(Order::Bytes))
        });
        let expected = [
            ("new", Some(40.0), Some(Trend::New)),
            ("rising", Some(30.0), Some(Trend::Times(3.0))),
            ("idle", Some(0.0), Some(Trend::Silent)),
            ("restarted", None, None),
            ("unlisted", None, None),
        ];
        assert_eq!(streams.collect::<Vec<_>>(), expected);
    }
}
