//! What a scrape shows, so that both `sum(x)` and `sum(increase(x))` come out right while series
//! come and go.
//!
//! Prometheus takes each rise of a series for traffic, and a series' first sample for none. So:
//!
//! - A series rises only by records that no scrape has shown yet. What a displaced stream has counted
//!   since the last scrape goes to the overflow series.
//! - The rest of the total is carried by a series that never changes: its label is a digest of its values.
//! - A new counter is zero in the first scrape that Prometheus makes of it, and carried meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use twox_hash::XxHash3_64;

use super::counts::Counts;
use super::{Fate, Volume};
use crate::metrics::series::SeriesTable;

/// After a longer gap, a rise from zero would show the traffic of all that time as a burst.
const LONGEST_INTERVAL: Duration = Duration::from_secs(150);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Keeps samples, and comes again.
    Prometheus,
    Other,
}

#[derive(Clone, Default)]
pub struct Series {
    pub counts: Counts,
    /// As of the last scrape.
    shown: Counts,
    /// The counters that Prometheus has had a sample of.
    introduced: Vec<Option<Fate>>,
}

pub struct Scrape {
    /// The overflow series has no key.
    pub rows: Vec<(Option<Arc<[u8]>>, Counts)>,
    /// With its value of the label `overflow`.
    pub carried: Option<(String, Counts)>,
}

#[derive(Default)]
pub struct Scrapes {
    /// What displaced streams had counted and never shown.
    unshown: Counts,
    last_by_prometheus: Option<Instant>,
}

impl Scrapes {
    pub fn note_displaced(&mut self, series: &Series) {
        self.unshown.add(&series.counts);
        self.unshown.remove(&series.shown);
    }

    pub(in crate::metrics) fn take(
        &mut self,
        table: &mut SeriesTable<Series>,
        total: &Counts,
        reader: Reader,
        now: Instant,
    ) -> Scrape {
        let introduces = reader == Reader::Prometheus;
        let last = introduces.then(|| self.last_by_prometheus.replace(now)).flatten();
        let starts_at_zero = last.is_some_and(|last| now.duration_since(last) <= LONGEST_INTERVAL);
        if !self.unshown.is_zero() {
            table.overflow();
        }
        let mut carried = Counts { seen: None, ..total.clone() };
        let row = |(key, series): (Option<&Arc<[u8]>>, &mut Series)| {
            let Series { counts, shown, introduced } = series;
            shown.clone_from(counts);
            if key.is_none() {
                shown.add(&self.unshown);
            }
            let known = introduced.len();
            for (fate, _) in shown.counters().filter(|_| introduces) {
                if !introduced.contains(&fate) {
                    introduced.push(fate);
                }
            }
            for &fate in introduced[known..].iter().filter(|_| starts_at_zero) {
                *shown.counter(fate) = Volume::default();
            }
            carried.remove(shown);
            (key.cloned(), shown.clone())
        };
        let rows = table.iter_mut().map(row).collect();
        Scrape { rows, carried: (!carried.is_zero()).then(|| (label_of(&carried), carried)) }
    }
}

fn label_of(carried: &Counts) -> String {
    let values = format!("{:?}", carried.counters().collect::<Vec<_>>());
    format!("carried-{:016x}", XxHash3_64::oneshot(values.as_bytes()))
}
