//! Turns messages into records, on a worker. Each becomes a record or a dead letter, unless it is
//! blank and no parser wants it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codec::lines::Flaw;
use crate::codec::text::syslog::Priority;
use crate::codec::text::{Parsers, Scratch};
use crate::event::Tag;
use crate::event::msgpack::Value;
use crate::event::msgpack::write::{self, Open};
use crate::input::Consumer;
use crate::input::records::{Records, one_field, write_amended};

/// Of what is added to the input's tag.
pub const LONGEST_SUFFIX: usize = ".authpriv.notice".len();
pub const NO_MATCH: &str = "the message does not have the input's format";

/// What becomes of the `<...>` that starts a syslog message.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Priorities {
    /// It goes into the tag. The parsers get the whole message, and their field `pri` is left out.
    Parse,
    /// It goes into the tag. The parsers get what follows it.
    Strip,
    /// It is text like any other.
    Ignore,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unmatched {
    #[default]
    DeadLetter,
    /// A record with the field `unmatched_line`, and `.unmatched` after the input's tag.
    Emit,
}

pub struct Decoder {
    pub tag: Tag,
    /// Without any, a message is the field `message`.
    pub parsers: Option<Parsers>,
    pub priorities: Priorities,
    pub unmatched: Unmatched,
    pub severity_key: Option<String>,
    pub facility_key: Option<String>,
    pub raw_key: Option<String>,
}

pub struct Message<'m> {
    pub text: &'m [u8],
    pub flaw: Option<Flaw>,
    /// A map.
    pub sender_fields: &'m [u8],
}

#[derive(Default)]
struct Buffers {
    parsing: Scratch,
    plain: Vec<u8>,
    added: Vec<u8>,
    tag: String,
}

impl Decoder {
    /// The tag that a message with this start gets if it is parsed.
    pub fn tag_of(&self, start: &[u8]) -> String {
        let mut tag = String::new();
        self.write_tag(self.priority(start).map(|(priority, _)| priority), &mut tag);
        tag
    }

    fn priority<'t>(&self, text: &'t [u8]) -> Option<(Priority, &'t [u8])> {
        Priority::split(text).filter(|_| self.priorities != Priorities::Ignore)
    }

    /// A message that should have a priority and has none is unmatched.
    fn write_tag(&self, priority: Option<Priority>, out: &mut String) {
        out.clear();
        out.push_str(&self.tag);
        match priority {
            Some(priority) => {
                out.extend([
                    ".",
                    priority.facility().unwrap_or_default(),
                    ".",
                    priority.severity(),
                ]);
            }
            None if self.priorities == Priorities::Ignore => {}
            None => out.push_str(".unmatched"),
        }
    }

    pub fn run<'m>(
        &self,
        messages: impl Iterator<Item = Message<'m>>,
        bytes: usize,
        feed: &mut impl Consumer,
    ) {
        let (mut records, mut buffers) = (Records::new(feed, bytes * 2), Buffers::default());
        for message in messages {
            let (reason, detail) = match message.flaw {
                Some(flaw @ Flaw::PartOfTooLarge) => ("too_large", flaw.to_string()),
                Some(flaw @ Flaw::CutShort) => ("cut_short", flaw.to_string()),
                None => match self.parse(&message, &mut buffers, &mut records) {
                    Ok(true) => continue,
                    Ok(false) if message.text.trim_ascii().is_empty() => continue,
                    Ok(false) if self.unmatched == Unmatched::Emit => {
                        self.emit_unmatched(&message, &mut buffers, &mut records);
                        continue;
                    }
                    Ok(false) => ("unmatched", NO_MATCH.into()),
                    Err(error) => ("unmatched", error),
                },
            };
            // The tag is that by which the message was admitted, so that full dead letters slow it.
            let tag = Tag::new(&self.tag_of(message.text)).unwrap_or_else(|_| self.tag.clone());
            records.reject_text(&tag, message.text, reason, detail);
        }
        records.flush();
    }

    /// Tells whether the message became a record.
    fn parse(
        &self,
        message: &Message<'_>,
        Buffers { parsing, plain, added, tag }: &mut Buffers,
        records: &mut Records<'_, impl Consumer>,
    ) -> Result<bool, String> {
        let (priority, text, dropped) = match (self.priorities, self.priority(message.text)) {
            (Priorities::Ignore, _) => (None, message.text, None),
            (_, None) => return Ok(false),
            (Priorities::Parse, Some((priority, _))) => {
                (Some(priority), message.text, Some(&b"pri"[..]))
            }
            (Priorities::Strip, Some((priority, rest))) => (Some(priority), rest, None),
        };
        let (fields, time) = match &self.parsers {
            Some(parsers) => match parsers.parse(text, records.feed.now(), parsing)? {
                Some(parsed) => (parsed.fields, parsed.time),
                None => return Ok(false),
            },
            None if text.is_empty() => return Ok(false),
            None => (one_field("message", text, plain), None),
        };
        self.write_tag(priority, tag);
        let added = self.added_fields(message, priority, added);
        let stored = records.add(tag, time, |out| write_amended(fields, dropped, added, out));
        stored.map(|()| true).map_err(|error| error.to_string())
    }

    fn added_fields<'a>(
        &self,
        message: &Message<'_>,
        priority: Option<Priority>,
        out: &'a mut Vec<u8>,
    ) -> Value<'a> {
        out.clear();
        let mut map = Open::begin(out);
        let texts = [
            (&self.severity_key, priority.map(|priority| priority.severity().as_bytes())),
            (&self.facility_key, priority.and_then(Priority::facility).map(str::as_bytes)),
            (&self.raw_key, Some(message.text)),
        ];
        for (key, text) in texts.iter().filter_map(|(key, text)| Some((key.as_ref()?, text))) {
            map.key(out, key);
            match text {
                Some(text) => write::str(out, text),
                None => write::nil(out),
            }
        }
        for (key, value) in Value::trusted(message.sender_fields).members() {
            map.len += 1;
            out.extend_from_slice(key.encoded());
            out.extend_from_slice(value.encoded());
        }
        map.end_map(out);
        Value::trusted(out)
    }

    fn emit_unmatched(
        &self,
        message: &Message<'_>,
        buffers: &mut Buffers,
        records: &mut Records<'_, impl Consumer>,
    ) {
        let fields = one_field("unmatched_line", message.text, &mut buffers.plain);
        let body =
            |out: &mut _| write_amended(fields, None, Value::trusted(message.sender_fields), out);
        if let Err(error) = records.add(&format!("{}.unmatched", &*self.tag), None, body) {
            records.reject_text(&self.tag, message.text, "too_large", error);
        }
    }
}
