//! Turns the text in a field into fields of the record.

mod merge;

use serde::Deserialize;

use self::merge::{Merge, OnClash};
use super::{Emitter, Failure, Stage, StageContext, StageFactory};
use crate::codec::text::{ParserSettings, Parsers, Scratch};
use crate::event::msgpack::MAX_DEPTH;
use crate::event::{Batch, Draft, Entry, FieldPath, Time};
use crate::metrics::Counter;
use crate::settings::{Result, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    field: Spanned<FieldPath>,
    parsers: Vec<ParserSettings>,
    #[serde(default)]
    keep_field: bool,
    keep_others: Option<bool>,
    into: Option<String>,
    on_clash: Option<Spanned<OnClash>>,
}

#[derive(Clone)]
pub struct Parse {
    parsers: Parsers,
    merge: Merge,
    unmatched: Counter,
    bad_times: Counter,
}

pub fn build(settings: Settings, context: &StageContext<'_>) -> Result<Parse> {
    let Settings { field, keep_field, into, on_clash, .. } = settings;
    let keep_others = settings.keep_others.unwrap_or(true);
    if keep_field && !keep_others && field.value.top_level_key().is_none() {
        return Err(field
            .span
            .error("a field below the top level cannot be kept without the others"));
    }
    if let Some(on_clash) = on_clash.as_ref().filter(|_| !keep_field && !keep_others) {
        return Err(on_clash.span.error("nothing of the record is kept, so nothing can clash"));
    }
    let counter = |name, help| context.metrics.counter(name, help, &[("step", context.name)]);
    Ok(Parse {
        parsers: Parsers::new(settings.parsers, MAX_DEPTH - usize::from(into.is_some()))?,
        merge: Merge {
            field: field.value,
            keep_field,
            keep_others,
            into,
            on_clash: on_clash.map_or(OnClash::Rename, |on_clash| on_clash.value),
        },
        unmatched: counter(
            "logweir_parse_unmatched_records_total",
            "Records that no parser matched.",
        ),
        bad_times: counter(
            "logweir_parse_bad_time_records_total",
            "Parsed records whose time did not fit its format.",
        ),
    })
}

impl StageFactory for Parse {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Parse {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        out.expect_edits();
        let (mut field, mut unmatched) = (self.merge.field.reader(), 0);
        let (mut parsing, mut draft, mut members) =
            (Scratch::default(), Draft::default(), Vec::new());
        for record in batch.records() {
            let source = field.find(record.body());
            let now = Time::from_nanos(record.entry.received);
            let line = source.and_then(|source| source.token().bytes());
            match line.map_or(Ok(None), |line| self.parsers.parse(line, now, &mut parsing)) {
                Ok(Some(parsed)) => {
                    if parsed.has_bad_time {
                        self.bad_times.inc();
                    }
                    draft.open(record.body());
                    let body = match self.merge.apply(&mut draft, parsed.fields, &mut members) {
                        Ok(added) => out.write(|body| draft.write_with(added, body)),
                        Err(error) => {
                            out.fail(record, error.into());
                            continue;
                        }
                    };
                    let time = parsed.time.unwrap_or(record.entry.time);
                    out.pass(Entry { body, time, ..*record.entry });
                }
                Ok(None) => {
                    unmatched += 1;
                    out.pass(*record.entry);
                }
                Err(error) => out.fail(record, Failure::regex(error)),
            }
        }
        self.unmatched.inc_by(unmatched);
    }
}
