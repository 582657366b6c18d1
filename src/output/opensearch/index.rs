//! Index names. Tags and fields are senders' text, so whatever they hold gives a legal name.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;

use crate::event::{Batch, Features, Record, Template, Time};
use crate::metrics::Counter;
use crate::output::{OutputContext, Partitions};
use crate::settings::{Result, Spanned};

const MAX_NAME_BYTES: usize = 255;
/// A data stream's backing index adds `.ds-` and `-000001` to its name.
const BACKING_INDEX_BYTES: usize = 11;
const YEAR_2000: i64 = 946_684_800;
const MONTH: i64 = 30 * 24 * 3600;

/// The time that dates an index name.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexTime {
    /// The record's, unless it comes from a wrong clock.
    #[default]
    Plausible,
    Record,
    Received,
}

pub struct IndexNames {
    time: IndexTime,
    template: Template,
    /// Names that start with a dot belong to the cluster, unless the configuration spells one out.
    may_be_hidden: bool,
    implausible_times: Counter,
}

impl IndexNames {
    pub fn new(
        pattern: &Spanned<String>,
        zone: Option<&Spanned<String>>,
        time: IndexTime,
        context: &OutputContext<'_>,
    ) -> Result<Self> {
        let time_zone = zone.map_or(Ok(TimeZone::UTC), |zone| {
            TimeZone::get(&zone.value).map_err(|error| zone.span.error(error))
        })?;
        let features =
            Features { time_zone: Some(time_zone), missing: "unknown", ..Features::default() };
        let template = Template::parse(&pattern.value, &features)
            .map_err(|cause| pattern.span.error(cause))?;
        if let Some(zone) = zone.filter(|_| !template.uses_time()) {
            return Err(zone
                .span
                .error("`time_zone` has no effect, because the name has no date in it"));
        }
        if pattern.value.is_empty()
            || pattern.value.starts_with(['_', '-', '+'])
            || template.literal_text().any(|text| text.contains(is_forbidden))
        {
            return Err(pattern.span.error("an index name cannot be empty, start with _, - or +, or hold a space or any of \\/*?\"<>|,#:"));
        }
        let help =
            "Records with a time before 2000 or over 30 days ahead, indexed by their receive time.";
        Ok(Self {
            time,
            template,
            may_be_hidden: pattern.value.starts_with('.'),
            implausible_times: context.metrics.counter(
                "logweir_opensearch_implausible_times_total",
                help,
                &[("output", context.name)],
            ),
        })
    }

    pub fn assign(&self, batch: &Batch, keys: &mut Partitions) {
        let (uses_fields, uses_time) = (self.template.uses_fields(), self.template.uses_time());
        let mut renderer = self.template.renderer();
        let (mut text, mut previous_text, mut name) = (String::new(), String::new(), String::new());
        let mut previous_second = None;
        for record in batch.records() {
            let time = if uses_time { self.index_time(record) } else { Time::EPOCH };
            if uses_fields || previous_second != Some(time.seconds()) {
                previous_second = Some(time.seconds());
                text.clear();
                renderer.render(record, time, None, &mut text);
                if text != previous_text || name.is_empty() {
                    name = legal_name(&text, self.may_be_hidden);
                    std::mem::swap(&mut text, &mut previous_text);
                }
            }
            keys.push(&name, 1);
        }
    }

    /// A wrong clock must not create indices decades away.
    #[inline]
    fn index_time(&self, record: Record<'_>) -> Time {
        let received = record.received();
        if self.time == IndexTime::Received {
            return received;
        }
        let plausible: RangeInclusive<i64> = YEAR_2000..=received.seconds() + MONTH;
        if self.time == IndexTime::Record || plausible.contains(&record.entry.time.seconds()) {
            return record.entry.time;
        }
        self.implausible_times.inc();
        received
    }
}

fn is_forbidden(c: char) -> bool {
    c.is_control() || c.is_whitespace() || "\\/*?\"<>|,#:".contains(c)
}

fn legal_name(text: &str, may_be_hidden: bool) -> String {
    let mut name = text.to_lowercase().replace(is_forbidden, "_");
    let bad_start = name.starts_with(['_', '-', '+']) || (name.starts_with('.') && !may_be_hidden);
    if bad_start || matches!(name.as_str(), "" | "." | "..") {
        name.insert(0, 'x');
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES - BACKING_INDEX_BYTES));
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_legal_name() {
        for (text, expected) in [
            ("Logs-ÄB", "logs-äb"),
            ("a/b c\"\n<now/d>", "a_b_c___now_d_"),
            (".kibana", "x.kibana"),
            ("_all", "x_all"),
            ("*", "x_"),
            ("..", "x.."),
        ] {
            assert_eq!(legal_name(text, false), expected);
        }
        assert_eq!(legal_name(".audit", true), ".audit");
        assert_eq!(legal_name(&"é".repeat(200), false), "é".repeat(122));
    }
}
