//! Turns the text in a field into fields of the record.

pub(super) mod merge;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::merge::{Merge, OnClash};
use super::{Emitter, Failure, Forecast, Resume, Stage, StageContext, StageFactory, TagSketch, To};
use crate::codec::text::{ParserSettings, Parsers, Scratch};
use crate::event::msgpack::{MAX_DEPTH, Token, Value};
use crate::event::{Batch, Draft, EditError, Entry, FieldPath, Member, Record, Slice, Time};
use crate::metrics::Counter;
use crate::settings::{Result, Spanned};

/// [Turns text into fields](parsing.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The [field](configuration.md#field-paths) that holds the text, at any depth.
    field: Spanned<FieldPath>,
    /// Tried in turn. The first that matches counts.
    parsers: Vec<ParserSettings>,
    /// Keep the text.
    #[serde(default)]
    keep_field: bool,
    /// Keep the record's other fields. Default: `true`.
    keep_others: Option<bool>,
    /// Put the parsed fields in a map under this top-level key.
    into: Option<String>,
    /// Put this before each parsed key.
    #[serde(default)]
    add_prefix: String,
    /// For a key that both the record and the line have. `rename`: the record's value stays, and
    /// the line's gets [a free key](editing.md#free-keys), such as `time_`. `record_wins`: the
    /// line's value is lost. `line_wins`: the record's value is lost, even that of `kubernetes`.
    /// `update`: the same, and the key keeps its place. Default: `rename`.
    on_clash: Option<Spanned<OnClash>>,
    /// The time of a parsed record. `line`: the line's, if it has one. `line_or_arrival`: or else
    /// the moment at which the record arrived. `record`: the one that it had.
    #[serde(default)]
    time: TimeSource,
    /// For a line whose [time](parsing.md#time) does not fit its format. `ignore` parses the rest,
    /// `unmatched` treats it as no match, and `fail` fails the record with the reason `bad_time`.
    #[serde(default)]
    bad_time: BadTime,
    /// For a record that no parser matches. `pass`: it goes on unchanged. `empty`: it goes on with
    /// an empty map at `into`. `drop`: it is dropped with the reason `unmatched`.
    #[serde(default)]
    unmatched: Unmatched,
    /// Such a record also starts at the top of this route, as it came: as a copy, or in place of
    /// the drop.
    unmatched_route: Option<Spanned<String>>,
    /// Stands for each run of bytes that is not UTF-8 in the parsed fields. Default: U+FFFD.
    replace_invalid: Option<String>,
}

/// Where a parsed record gets its time.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TimeSource {
    #[default]
    Line,
    LineOrArrival,
    Record,
}

/// What becomes of a line whose time does not fit its format.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum BadTime {
    #[default]
    Ignore,
    Unmatched,
    Fail,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmatched {
    #[default]
    Pass,
    /// It passes with an empty map where the parsed fields would be.
    Empty,
    Drop,
}

#[derive(Clone)]
pub struct Parse {
    parsers: Parsers,
    merge: Merge,
    /// For the records that pass with an empty map.
    empty_merge: Option<Merge>,
    time: TimeSource,
    bad_time: BadTime,
    unmatched: Unmatched,
    unmatched_route: Option<Spanned<String>>,
    replace_invalid: Option<String>,
    unmatched_records: Counter,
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
    let parsers = Parsers::new(settings.parsers, MAX_DEPTH - usize::from(into.is_some()))?;
    let has_room_for_any = into.is_some() && settings.add_prefix.is_empty();
    let merge = Merge {
        field: field.value,
        keep_field,
        keep_others,
        into,
        prefix: settings.add_prefix,
        on_clash: on_clash.map_or(OnClash::Rename, |on_clash| on_clash.value),
    };
    Ok(Parse {
        parsers: if has_room_for_any { parsers.taking_any_json() } else { parsers },
        empty_merge: (settings.unmatched == Unmatched::Empty).then(|| Merge {
            keep_field: true,
            keep_others: true,
            ..merge.clone()
        }),
        merge,
        time: settings.time,
        bad_time: settings.bad_time,
        unmatched: settings.unmatched,
        unmatched_route: settings.unmatched_route,
        replace_invalid: settings.replace_invalid,
        unmatched_records: counter(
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

    fn retags(&self) -> bool {
        self.unmatched_route.is_some()
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.unmatched_route.iter().cloned().collect()
    }

    fn forecast(&self, tag: &TagSketch, _: bool) -> Forecast {
        Forecast::to_routes(self.routes().len(), tag)
    }
}

impl Stage for Parse {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        out.expect_edits();
        let (mut field, mut unmatched) = (self.merge.field.reader(), 0);
        let (mut parsing, mut mended, mut editor) =
            (Scratch::default(), Vec::new(), Editor::default());
        for record in batch.records() {
            let now = Time::from_nanos(record.entry.received);
            let parsed = match field.find(record.body()).map(|value| (value, value.token())) {
                Some((_, Token::Str(line) | Token::Bin(line))) => {
                    self.parsers.parse(self.mend(line, &mut mended), now, &mut parsing)
                }
                None | Some((_, Token::Nil)) => Ok(None),
                Some((value, _)) => Ok(self.parsers.wrap(value, &mut parsing)),
            };
            let settled = parsed.map_err(Failure::regex).and_then(|parsed| {
                let has_bad_time = parsed.as_ref().is_some_and(|parsed| parsed.has_bad_time);
                if has_bad_time {
                    self.bad_times.inc();
                }
                match parsed {
                    _ if has_bad_time && self.bad_time == BadTime::Fail => {
                        Err(Failure::new("bad_time", "the line's time does not fit its format"))
                    }
                    Some(parsed) if !has_bad_time || self.bad_time == BadTime::Ignore => {
                        let body = editor.merge(&self.merge, record, parsed.fields, out)?;
                        let time = match self.time {
                            TimeSource::Line => parsed.time.unwrap_or(record.entry.time),
                            TimeSource::LineOrArrival => parsed.time.unwrap_or(now),
                            TimeSource::Record => record.entry.time,
                        };
                        out.pass(Entry { body, time, ..*record.entry });
                        Ok(())
                    }
                    _ => {
                        unmatched += 1;
                        self.settle_unmatched(record, has_bad_time, &mut editor, out)
                    }
                }
            });
            settled.unwrap_or_else(|failure| out.fail(record, failure));
        }
        self.unmatched_records.inc_by(unmatched);
    }
}

impl Parse {
    /// The line with the replacement for each sequence that is not UTF-8.
    #[inline]
    fn mend<'l>(&self, line: &'l [u8], mended: &'l mut Vec<u8>) -> &'l [u8] {
        let is_needed = |_: &&String| simdutf8::basic::from_utf8(line).is_err();
        let Some(replacement) = self.replace_invalid.as_ref().filter(is_needed) else {
            return line;
        };
        mended.clear();
        for chunk in line.utf8_chunks() {
            mended.extend_from_slice(chunk.valid().as_bytes());
            if !chunk.invalid().is_empty() {
                mended.extend_from_slice(replacement.as_bytes());
            }
        }
        mended
    }

    fn settle_unmatched<'a>(
        &self,
        record: Record<'a>,
        has_bad_time: bool,
        editor: &mut Editor<'a>,
        out: &mut Emitter<'_>,
    ) -> std::result::Result<(), Failure> {
        let mut entry = *record.entry;
        if let Some(merge) = self.empty_merge.as_ref().filter(|_| !has_bad_time) {
            entry.body = editor.merge(merge, record, Value::EMPTY_MAP, out)?;
        }
        const OWN_TAG: &str = "the record has this tag already";
        let route = self.unmatched_route.as_ref().map(|_| To::Tag(record.tag(), Resume::Route(0)));
        match (self.unmatched, route) {
            (Unmatched::Drop, None) => out.discard(record.entry, "unmatched"),
            (Unmatched::Drop, Some(route)) => out.send(entry, route).expect(OWN_TAG),
            (_, None) => out.pass(entry),
            (_, Some(route)) => {
                let id = out.derive_id(entry.id, 0, &[]);
                out.create(Entry { id, ..*record.entry }, route).expect(OWN_TAG);
                out.pass(entry);
            }
        }
        Ok(())
    }
}

/// Memory that one record leaves to the next.
#[derive(Default)]
struct Editor<'a> {
    draft: Draft<'a>,
    members: Vec<Member>,
}

impl<'a> Editor<'a> {
    #[inline]
    fn merge(
        &mut self,
        merge: &Merge,
        record: Record<'a>,
        fields: Value<'_>,
        out: &mut Emitter<'_>,
    ) -> std::result::Result<Slice, EditError> {
        self.draft.open(record.body());
        let added = merge.apply(&mut self.draft, fields, &mut self.members)?;
        Ok(out.write(|body| self.draft.write_with(added, body)))
    }
}
