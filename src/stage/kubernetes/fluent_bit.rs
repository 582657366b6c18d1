//! What Fluent Bit's filter does besides adding metadata: it parses `log`, and lets a pod say how.

use super::annotations::named;
use super::object::Object;
use super::settings::{FluentBitSettings, MergeSettings};
use crate::codec::text::{ParserSettings, Parsers, Scratch};
use crate::event::msgpack::{MAX_DEPTH, Token, Value, write};
use crate::event::{Draft, Member, Record, Time};
use crate::settings::{Error, Result};
use crate::stage::Failure;
use crate::stage::parse::merge::{Merge, OnClash};

pub const WISH_PATTERN: &str = r"\Afluentbit\.io/";
const STREAMS: [&str; 2] = ["stdout", "stderr"];

pub struct Extras {
    merging: Option<Merging>,
    pod_parsers: Vec<(String, Parsers)>,
    may_exclude: bool,
}

struct Merging {
    merge: Merge,
    /// For a map without members, which gets no key of its own.
    merge_nothing: Merge,
    parser: Parsers,
    sets_time: bool,
    trims: bool,
}

/// What a pod's annotations ask for one container, for each of `STREAMS`.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    parsers: [Option<usize>; 2],
    exclusions: [Option<bool>; 2],
}

/// Memory that one record leaves to the next.
#[derive(Default)]
pub struct Buffers {
    parsing: Scratch,
    trimmed: Vec<u8>,
    members: Vec<Member>,
}

impl Extras {
    pub fn new(settings: FluentBitSettings) -> Result<Self> {
        let build = |parser: ParserSettings| Parsers::new(vec![parser], MAX_DEPTH - 1);
        let merging = settings.merge.map(|MergeSettings { parser, into, keep_field, trim }| {
            let merge = Merge {
                field: "log".parse().expect("a field path"),
                keep_field: keep_field.unwrap_or(true),
                keep_others: true,
                into,
                prefix: String::new(),
                on_clash: OnClash::LineWins,
            };
            Ok::<_, Error>(Merging {
                merge_nothing: Merge { into: None, ..merge.clone() },
                merge,
                sets_time: parser.is_some(),
                parser: parser.map_or_else(|| Ok(Parsers::json(MAX_DEPTH - 1)), build)?,
                trims: trim.unwrap_or(true),
            })
        });
        let pod_parsers = settings.pod_parsers.into_iter().flat_map(|pairs| pairs.0);
        let pod_parsers = pod_parsers.map(|(name, parser)| Ok((name, build(parser)?)));
        Ok(Self {
            merging: merging.transpose()?,
            pod_parsers: pod_parsers.collect::<Result<_>>()?,
            may_exclude: settings.pod_exclude,
        })
    }

    pub fn hears_pods(&self) -> bool {
        self.may_exclude || !self.pod_parsers.is_empty()
    }

    /// Reads `fluentbit.io/WISH[_STREAM][-CONTAINER]`. The last that names the container counts,
    /// or else the first.
    pub fn wishes(&self, pod: &Object, container: &str) -> Wishes {
        let mut wishes = Wishes::default();
        for (name, value) in named(pod.annotations()) {
            let Some(name) = name.strip_prefix("fluentbit.io/") else { continue };
            let (name, is_specific) = match name.split_once('-') {
                Some((name, meant)) if meant == container => (name, true),
                Some(_) => continue,
                None => (name, false),
            };
            let (wish, stream) = name.split_once('_').map_or((name, None), |(a, b)| (a, Some(b)));
            let value = value.token().bytes().unwrap_or_default();
            for meant in (0..2).filter(|&it| stream.is_none_or(|stream| stream == STREAMS[it])) {
                let (parser, exclusion) =
                    (&mut wishes.parsers[meant], &mut wishes.exclusions[meant]);
                if wish == "parser" && (is_specific || parser.is_none()) {
                    let known = self.pod_parsers.iter().position(|(it, _)| it.as_bytes() == value);
                    *parser = known.or(*parser);
                } else if wish == "exclude" && (is_specific || exclusion.is_none()) {
                    let is_on = |word: &&str| value.eq_ignore_ascii_case(word.as_bytes());
                    *exclusion = Some(self.may_exclude && ["true", "on", "yes"].iter().any(is_on));
                }
            }
        }
        wishes
    }

    /// Merges `log` into the draft of `record`. Gives the record's time, and the map that is still
    /// to be written after the draft.
    pub fn merge<'a: 'b, 'b>(
        &self,
        record: Record<'a>,
        wishes: Wishes,
        draft: &mut Draft<'a>,
        Buffers { parsing, trimmed, members }: &'b mut Buffers,
    ) -> std::result::Result<(Time, Value<'b>), Failure> {
        let mut time = record.entry.time;
        let unchanged = Ok((time, Value::EMPTY_MAP));
        let Some(merging) = &self.merging else { return unchanged };
        let Some(log) = record.body().get(b"log") else { return unchanged };
        let fields = match log.token() {
            Token::Map(_) => log,
            Token::Str(line) => {
                let wished = wishes.parser_for(record).map(|parser| &self.pod_parsers[parser].1);
                let parsed =
                    wished.unwrap_or(&merging.parser).parse(line, record.received(), parsing);
                let Some(parsed) = parsed.map_err(Failure::regex)? else { return unchanged };
                if wished.is_some() || merging.sets_time {
                    time = parsed.time.unwrap_or(record.received());
                }
                if merging.trims { trim(parsed.fields, trimmed) } else { parsed.fields }
            }
            _ => return unchanged,
        };
        let merge =
            if fields.members().len() > 0 { &merging.merge } else { &merging.merge_nothing };
        Ok((time, merge.apply(draft, fields, members)?))
    }
}

fn stream_of(record: Record<'_>) -> Option<usize> {
    let stream = record.body().get(b"stream")?;
    STREAMS.iter().position(|known| stream.is_key(known.as_bytes()))
}

impl Wishes {
    pub fn exclude(self, record: Record<'_>) -> bool {
        match self.exclusions.map(|exclusion| exclusion == Some(true)) {
            [stdout, stderr] if stdout == stderr => stdout,
            each => stream_of(record).is_some_and(|stream| each[stream]),
        }
    }

    fn parser_for(self, record: Record<'_>) -> Option<usize> {
        self.parsers.iter().flatten().next().and_then(|_| self.parsers[stream_of(record)?])
    }
}

/// The text of a value that ends in line breaks, real or escaped, without them.
fn without_breaks(value: Value<'_>) -> Option<&[u8]> {
    let Token::Str(whole) = value.token() else { return None };
    let mut text = whole;
    while let [_, .., b'\n'] | [.., b'\\', b'n' | b'r'] = text {
        text = &text[..text.len() - if text.ends_with(b"\n") { 1 } else { 2 }];
    }
    (text.len() < whole.len()).then_some(text)
}

fn trim<'a>(fields: Value<'a>, out: &'a mut Vec<u8>) -> Value<'a> {
    if fields.members().all(|(_, value)| without_breaks(value).is_none()) {
        return fields;
    }
    out.clear();
    write::map(out, fields.members().len());
    for (key, value) in fields.members() {
        out.extend_from_slice(key.encoded());
        match without_breaks(value) {
            Some(text) => write::str(out, text),
            None => out.extend_from_slice(value.encoded()),
        }
    }
    Value::trusted(out)
}
