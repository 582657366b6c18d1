//! The bounded table behind every metric whose labels come from records.
//!
//! An update goes to exactly one series: that of its labels, or the overflow series once the table
//! is full. Idle series are swept out at a scrape and when room is needed, so no timer is involved.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// Ends each label value. It cannot occur in UTF-8, so no two lists of values share a key.
const END: u8 = 0xff;
pub(super) const OVERFLOW: (&str, &str) = ("overflow", "true");

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct LabelName(String);

impl LabelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn taken(name: &str) -> String {
        format!("logweir sets the label {name:?} itself; choose another name")
    }
}

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if !is_name(&name, &['_']) || name.starts_with("__") {
            return Err(format!(
                "{name:?} is not a Prometheus label name; use letters, digits and _"
            ));
        }
        if name == OVERFLOW.0 { Err(Self::taken(&name)) } else { Ok(Self(name)) }
    }
}

pub(super) fn is_name(name: &str, marks: &[char]) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}

/// The label values of one series, joined into its key.
#[derive(Default, PartialEq, Eq)]
pub struct LabelValues(Vec<u8>);

impl LabelValues {
    /// Longer values are cut, so that the series cap also bounds memory.
    pub const MAX_VALUE_BYTES: usize = 512;

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, value: &str) {
        self.0.extend_from_slice(
            &value.as_bytes()[..value.floor_char_boundary(Self::MAX_VALUE_BYTES)],
        );
        self.0.push(END);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_series: NonZeroUsize,
    pub expire_after: Duration,
    /// Idle series stay until their room is needed.
    pub keep_idle: bool,
}

impl Limits {
    /// With the usual value for each that is not given.
    pub fn new(max_series: Option<NonZeroUsize>, expire_after: Option<Duration>) -> Self {
        Self {
            max_series: max_series.unwrap_or(NonZeroUsize::new(10_000).expect("not zero")),
            expire_after: expire_after.unwrap_or(Duration::from_secs(3600)),
            keep_idle: false,
        }
    }
}

pub(super) struct SeriesTable<T> {
    limits: Limits,
    series: HashMap<Arc<[u8]>, (T, Instant)>,
    overflow: Option<T>,
    swept: Instant,
}

/// A copy of a table, to be written out without its lock. The overflow series has no key.
pub(super) struct Snapshot<T>(pub Vec<(Option<Arc<[u8]>>, T)>);

impl<T: Clone + Default> SeriesTable<T> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, series: HashMap::default(), overflow: None, swept: Instant::now() }
    }

    pub fn update(&mut self, labels: &LabelValues, now: Instant, change: impl FnOnce(&mut T)) {
        match self.find_or_add(labels.as_bytes(), now) {
            Some(value) => change(value),
            None => change(self.overflow()),
        }
    }

    /// `None` if the table is full.
    pub fn find_or_add(&mut self, key: &[u8], now: Instant) -> Option<&mut T> {
        if !self.series.contains_key(key) {
            // Sweeps visit every series, so they are spaced out.
            if self.is_full() && now.duration_since(self.swept) >= self.limits.expire_after / 10 {
                self.sweep(now);
            }
            if self.is_full() {
                return None;
            }
            self.series.insert(key.into(), (T::default(), now));
        }
        let (value, last_seen) = self.series.get_mut(key)?;
        *last_seen = now;
        Some(value)
    }

    pub fn overflow(&mut self) -> &mut T {
        self.overflow.get_or_insert_default()
    }

    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.series.get(key).map(|(value, _)| value)
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<T> {
        self.series.remove(key).map(|(value, _)| value)
    }

    /// Without the overflow series.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<[u8]>, &T)> {
        self.series.iter().map(|(key, (value, _))| (key, value))
    }

    /// With the overflow series, which has no key.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Option<&Arc<[u8]>>, &mut T)> {
        let series = self.series.iter_mut().map(|(key, (value, _))| (Some(key), value));
        series.chain(self.overflow.as_mut().map(|value| (None, value)))
    }

    pub fn expire(&mut self, now: Instant) {
        if !self.limits.keep_idle {
            self.sweep(now);
        }
    }

    pub fn snapshot(&mut self, now: Instant) -> Snapshot<T> {
        self.expire(now);
        let series = self.series.iter().map(|(key, (value, _))| (Some(key.clone()), value.clone()));
        Snapshot(series.chain(self.overflow.clone().map(|value| (None, value))).collect())
    }

    fn is_full(&self) -> bool {
        self.series.len() >= self.limits.max_series.get()
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = now;
        let expire_after = self.limits.expire_after;
        self.series.retain(|_, (_, last_seen)| now.duration_since(*last_seen) < expire_after);
    }
}

impl<T> Snapshot<T> {
    /// Each series with the names and values of its labels, in the order of the values.
    pub fn labelled<'s>(
        &'s mut self,
        names: &'s [LabelName],
    ) -> impl Iterator<Item = (Vec<(&'s str, &'s str)>, &'s T)> {
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.0.iter().map(|(key, value)| (values_of(names, key.as_deref()).collect(), value))
    }
}

/// The labels of the series with this key, or of the overflow series.
pub(super) fn values_of<'s>(
    names: &'s [LabelName],
    key: Option<&'s [u8]>,
) -> impl Iterator<Item = (&'s str, &'s str)> + Clone {
    let values = key.into_iter().flat_map(|key| key.split(|&byte| byte == END));
    let values = values.map(|value| str::from_utf8(value).unwrap_or_default());
    names.iter().map(LabelName::as_str).zip(values).chain(key.is_none().then_some(OVERFLOW))
}

pub(super) fn count_values(key: &[u8]) -> usize {
    key.iter().filter(|&&byte| byte == END).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_past_the_cap_overflow_until_idle_ones_expire() {
        let minute = Duration::from_secs(60);
        let names = ["a", "b"].map(|name| LabelName(name.to_owned()));
        for keep_idle in [false, true] {
            let max_series = NonZeroUsize::new(2).unwrap();
            let mut table =
                SeriesTable::new(Limits { max_series, expire_after: minute, keep_idle });
            let start = Instant::now();
            let mut add_and_show = |values: [&str; 2], amount: u32, after: Duration| {
                let mut labels = LabelValues::default();
                values.iter().for_each(|value| labels.push(value));
                table.update(&labels, start + after, |sum: &mut u32| *sum += amount);
                let mut snapshot = table.snapshot(start + after);
                let lines = snapshot.labelled(&names).map(|(labels, sum)| {
                    format!("{}:{sum}", labels.iter().map(|l| l.1).collect::<Vec<_>>().join("/"))
                });
                lines.collect::<Vec<_>>().join(" ")
            };
            add_and_show(["ab", "c"], 1, Duration::ZERO);
            add_and_show(["a", "bc"], 2, minute / 2);
            assert_eq!(add_and_show(["z", ""], 4, minute / 2), "true:4 ab/c:1 a/bc:2");
            assert_eq!(add_and_show(["z", ""], 8, minute), "true:4 a/bc:2 z/:8");
            let later = if keep_idle { "true:4 a/bc:2 z/:9" } else { "true:4 z/:9" };
            assert_eq!(add_and_show(["z", ""], 1, minute * 2), later);
        }
    }
}
