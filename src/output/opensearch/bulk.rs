//! The body of a bulk request, written straight from MessagePack.

use std::ops::Range;

use super::Shared;
use super::action::Action;
use super::target::{Target, names_an_index};
use crate::codec::json;
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, Draft, FieldPath, Record};
use crate::output::DocumentWriter;
use crate::output::document::Stamp;

/// A longer routing value is passed over.
const MAX_ROUTING_BYTES: usize = 4096;

/// Scratch space that is worth keeping between requests.
#[derive(Default)]
pub struct ItemWriter {
    documents: DocumentWriter,
    /// For updates, whose documents are wrapped.
    apart: DocumentWriter,
}

impl ItemWriter {
    /// Appends an action and a document for each record. `skip` gets the positions, within
    /// `records`, of those that lack an id which they need.
    pub fn write(
        &mut self,
        shared: &Shared,
        target: Target<'_>,
        (batch, records): (&Batch, Range<usize>),
        out: &mut Vec<u8>,
        mut skip: impl FnMut(usize),
    ) {
        let Shared { actions, shape, targets, .. } = shared;
        let records = records.map(|index| batch.record(index));
        let (trimmed, ends) = without_removed(shared, records.clone());
        let time_from =
            targets.time_from.as_ref().filter(|from| from.changes_documents(&shape.time_key));
        let (create, chosen) =
            (opening(shared, Action::Create, target), opening(shared, actions.action, target));
        let mut id_field = actions.id_field.as_ref().map(FieldPath::reader);
        let mut routing_field = actions.routing_field.as_ref().map(FieldPath::reader);
        let (mut text, mut line, mut document) = (String::new(), Vec::new(), Vec::new());
        let mut documents =
            self.documents.documents(shape, out).overwriting_tag(shared.tag_overwrites);
        for (position, record) in records.enumerate() {
            let id = id_field.as_mut().and_then(|field| field.find(record.body()));
            let has_id = id.is_some_and(|id| actions.read_id(id, &mut text));
            if has_id {
                line.clone_from(&chosen);
                write_member(&mut line, "_id", &text);
                write_guard(&mut line, shared, record);
                documents.put(&line);
            } else if actions.requires_id {
                skip(position);
                continue;
            } else {
                documents.put(&create);
                if !actions.is_serverless {
                    documents.put(br#","_id":""#);
                    documents.put(&record.entry.id.text());
                    documents.put(b"\"");
                }
            }
            let routing = routing_field.as_mut().and_then(|field| field.find(record.body()));
            if let Some(routing) = routing.filter(|value| value.token() != Token::Bool(false)) {
                text.clear();
                routing.token().write_text(&mut text);
                if (1..=MAX_ROUTING_BYTES).contains(&text.len()) {
                    line.clear();
                    write_member(&mut line, "routing", &text);
                    documents.put(&line);
                }
            }
            documents.put(b"}}\n");
            let body = ends
                .get(position)
                .map_or(record.body(), |range| Value::trusted(&trimmed[range.clone()]));
            let stamp = time_from.map_or(Stamp::Usual, |from| from.stamp(record));
            if has_id && actions.action.is_update() {
                document.clear();
                let apart = self.apart.documents(shape, &mut document);
                apart.overwriting_tag(shared.tag_overwrites).write_as(record, body, stamp);
                line.clear();
                actions.write_update(&document, body, &mut line);
                documents.put(&line);
            } else {
                documents.write_as(record, body, stamp);
            }
            documents.put(b"\n");
        }
    }
}

/// The part of an action line that all records of a target share.
fn opening(shared: &Shared, action: Action, target: Target<'_>) -> Vec<u8> {
    let mut line = action.opening().to_vec();
    json::write_string(&mut line, target.index().as_bytes());
    let pipeline = shared.pipeline.as_ref().map(|slot| target.get(slot));
    if let Some(pipeline) = pipeline.filter(|name| !name.is_empty()) {
        write_member(&mut line, "pipeline", pipeline);
    }
    line
}

/// The request for a URL that names its one index. A server may forbid naming it again.
pub fn without_indices(request: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(request.len());
    let mut lines = request.split_inclusive(|&byte| byte == b'\n');
    while let Some((action, document)) = lines.next().zip(lines.next()) {
        // The index comes first, as in `{"create":{"_index":"logs",`, and holds no quote.
        let mut quotes = memchr::memchr_iter(b'"', action);
        let (start, end) = quotes.nth(2).zip(quotes.nth(2)).expect("an action's index");
        let rest = &action[end + 1..];
        for piece in [&action[..start], rest.strip_prefix(b",").unwrap_or(rest), document] {
            out.extend_from_slice(piece);
        }
    }
    out
}

fn write_member(line: &mut Vec<u8>, key: &str, text: &str) {
    line.extend([",\"", key, "\":"].into_iter().flat_map(str::bytes));
    json::write_string(line, text.as_bytes());
}

/// With its time of arrival as its version, a record that is sent again or was parked cannot
/// replace one that came after it. Updates have no such means.
fn write_guard(line: &mut Vec<u8>, shared: &Shared, record: Record<'_>) {
    match shared.actions.action {
        Action::Index if !shared.actions.is_serverless => {
            line.extend_from_slice(br#","version_type":"external_gte","version":"#);
            line.extend_from_slice(itoa::Buffer::new().format(record.entry.received).as_bytes());
        }
        Action::Update | Action::Upsert => line.extend_from_slice(br#","retry_on_conflict":3"#),
        Action::Create | Action::Index => {}
    }
}

/// The bodies without the fields that stay out of documents, and their places. Empty if none do.
fn without_removed<'a>(
    shared: &Shared,
    records: impl Iterator<Item = Record<'a>>,
) -> (Vec<u8>, Vec<Range<usize>>) {
    let (mut bodies, mut places, mut draft) = (Vec::new(), Vec::new(), Draft::default());
    let index_field = shared.targets.index_field.as_ref();
    if shared.remove.is_empty() && index_field.is_none() {
        return (bodies, places);
    }
    for record in records {
        draft.open(record.body());
        let used =
            index_field.filter(|field| field.find(record.body()).is_some_and(names_an_index));
        for field in used.into_iter().chain(&shared.remove) {
            draft.remove(field).expect("a removal makes nothing deeper");
        }
        let start = bodies.len();
        draft.write(&mut bodies);
        places.push(start..bodies.len());
    }
    (bodies, places)
}
