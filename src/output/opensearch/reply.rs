//! What a reply to `_bulk` means. The status alone does not say: a 400 can be the record's fault
//! or the cluster's.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::cluster::Reply;
use crate::output::{Answer, Cause, Verdict};

/// Drops most of the reply's bytes.
pub const FILTER: &str = "errors,items.*._id,items.*.status,items.*.error,error";

#[derive(Deserialize)]
struct BulkReply {
    items: Vec<Item<Outcome>>,
}

/// An action line, or the answer to one.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item<T> {
    Create(T),
    Index(T),
    Update(T),
}

impl<T> std::ops::Deref for Item<T> {
    type Target = T;

    fn deref(&self) -> &T {
        let (Self::Create(inner) | Self::Index(inner) | Self::Update(inner)) = self;
        inner
    }
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Address {
    #[serde(rename = "_index")]
    index: String,
    #[serde(rename = "_id")]
    id: Option<String>,
    routing: Option<String>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(rename = "_id")]
    id: Option<String>,
    status: u16,
    error: Option<Box<Fault>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fault {
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: Option<String>,
    caused_by: Option<Box<Fault>>,
}

impl Fault {
    /// The error of a request that failed as a whole. Empty if the body holds none.
    pub fn of(reply: &Reply) -> Self {
        #[derive(Deserialize)]
        struct Body {
            error: Fault,
        }
        serde_json::from_slice::<Body>(&reply.body).map(|body| body.error).unwrap_or_default()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.contains(text))
    }

    /// Outermost first; the innermost usually says the most.
    pub fn describe(&self) -> String {
        let chain = std::iter::successors(Some(self), |fault| fault.caused_by.as_deref());
        chain
            .map(|fault| format!("{}: {}", fault.kind, fault.reason.as_deref().unwrap_or_default()))
            .collect::<Vec<_>>()
            .join("; caused by ")
    }
}

/// Judges the reply to a `request` of `documents`, and counts those that were already there.
pub fn judge(reply: &Reply, request: &[u8], documents: usize) -> (Answer, u64) {
    if !reply.status.is_success() {
        return (judge_failure(reply), 0);
    }
    if is_all_created(&reply.body, documents) {
        return (Answer::Delivered, 0);
    }
    let Some(bulk) = serde_json::from_slice::<BulkReply>(&reply.body)
        .ok()
        .filter(|bulk| bulk.items.len() == documents)
    else {
        let detail =
            format!("{} answered {}, but not with a whole bulk reply", reply.origin, reply.status);
        return (Answer::Failed(Cause::new("unknown_reply", detail)), 0);
    };
    let duplicates = bulk.items.iter().filter(|item| item.is_duplicate()).count() as u64;
    if bulk.items.iter().all(Item::is_delivered) {
        return (Answer::Delivered, duplicates);
    }
    let actions: Vec<_> = actions(request).collect();
    let mut verdicts: Vec<_> = in_order_of(&actions, &bulk.items).map(Item::verdict).collect();
    pass_over_replaced(&actions, &mut verdicts);
    (Answer::Each(verdicts), duplicates)
}

fn actions(request: &[u8]) -> impl Iterator<Item = Item<Address>> {
    let lines = request.split_inclusive(|&byte| byte == b'\n').step_by(2);
    lines.map(|line| serde_json::from_slice(line).expect("an action that this program wrote"))
}

pub fn first_index(request: &[u8]) -> Option<String> {
    actions(request).next().map(|action| action.index.clone())
}

/// Items that an ingest pipeline drops or fails can come back in each other's places, so they are
/// matched by id. Those whose id a pipeline has changed fill the gaps in their order.
fn in_order_of<'i>(
    actions: &[Item<Address>],
    items: &'i [Item<Outcome>],
) -> impl Iterator<Item = &'i Item<Outcome>> {
    let mut places = HashMap::<&str, VecDeque<usize>>::default();
    for (place, action) in actions.iter().enumerate() {
        places.entry(action.id.as_deref().unwrap_or_default()).or_default().push_back(place);
    }
    let (mut ordered, mut strays) = (vec![None; items.len()], VecDeque::new());
    for item in items {
        match item.id.as_deref().and_then(|id| places.get_mut(id)?.pop_front()) {
            Some(place) => ordered[place] = Some(item),
            None => strays.push_back(item),
        }
    }
    ordered.into_iter().filter_map(move |item| item.or_else(|| strays.pop_front()))
}

/// A document that a later one of the request has replaced is done with. If they arrived together
/// they have one version, and a second try would bring the older back.
fn pass_over_replaced(actions: &[Item<Address>], verdicts: &mut [Verdict]) {
    let mut stored = HashSet::default();
    for (action, verdict) in actions.iter().zip(verdicts).rev() {
        match action {
            Item::Index(address) if *verdict == Verdict::Delivered => _ = stored.insert(address),
            Item::Index(address) if stored.contains(address) => *verdict = Verdict::Delivered,
            _ => {}
        }
    }
}

/// One item can fail a whole request with 400. So can a proxy that turns every request away, and
/// only OpenSearch's own validation tells which it is.
fn judge_failure(reply: &Reply) -> Answer {
    let (cause, fault) = (request_failure(reply), Fault::of(reply));
    match reply.status.as_u16() {
        413 => Answer::Split(Verdict::Reject(cause)),
        400 if fault.kind == "action_request_validation_exception" => {
            Answer::Split(Verdict::Reject(Cause::new("refused", fault.describe())))
        }
        400 => Answer::Split(Verdict::Suspect(cause)),
        _ => Answer::Failed(cause),
    }
}

/// Recognises the usual reply by comparing bytes. Any other spelling is left to the parser.
fn is_all_created(body: &[u8], documents: usize) -> bool {
    const ITEM_BYTES: usize = br#",{"create":{"_id":"","status":201}}"#.len() + 22;
    let is_created = |item: &[u8; ITEM_BYTES]| {
        item[1..].starts_with(br#"{"create":{"_id":""#) && item.ends_with(br#"","status":201}}"#)
    };
    // Each item has a bracket or a comma before it.
    let items =
        body.strip_prefix(br#"{"errors":false,"items":"#).and_then(|rest| rest.strip_suffix(b"]}"));
    items.map(<[u8]>::as_chunks).is_some_and(|(items, rest)| {
        rest.is_empty() && items.len() == documents && items.iter().all(is_created)
    })
}

/// Only the error's type is passed on, since its text is logged and could quote a record.
pub fn request_failure(reply: &Reply) -> Cause {
    let reason = match reply.status.as_u16() {
        401 => "unauthorized",
        403 => "forbidden",
        404 => "not_found",
        413 => "too_large",
        429 => Cause::OVERLOADED,
        500.. => "server_error",
        _ => "refused",
    };
    let kind: String = Fault::of(reply).kind.chars().take(80).collect();
    Cause::new(reason, format!("{} answered {} {kind}", reply.origin, reply.status).trim_end())
}

impl Item<Outcome> {
    /// An update gets 409 when it keeps losing a race, and has then changed nothing.
    fn is_duplicate(&self) -> bool {
        self.status == 409 && !matches!(self, Self::Update(_))
    }

    fn is_delivered(&self) -> bool {
        matches!(self.status, 200..300) || self.is_duplicate()
    }

    fn verdict(&self) -> Verdict {
        if self.is_delivered() {
            return Verdict::Delivered;
        }
        let blank = Fault::default();
        let fault = self.error.as_deref().unwrap_or(&blank);
        let park = |reason| Verdict::Park(Cause::new(reason, ""));
        let described =
            |reason| Cause::new(reason, format!("{} {}", self.status, fault.describe()));
        let reject = |reason| Verdict::Reject(described(reason));
        // A record's own text can appear further into a reason, so only its start is trusted.
        let says =
            |start: &str| fault.reason.as_ref().is_some_and(|reason| reason.starts_with(start));
        match (self.status, fault.kind.as_str()) {
            (_, "cluster_block_exception") => park("blocked"),
            (_, "index_closed_exception") => park("index_closed"),
            (_, "unavailable_shards_exception") => park("shard_unavailable"),
            (_, "validation_exception") => park("shard_limit"),
            (_, "illegal_argument_exception") if says("pipeline with id") => {
                park("pipeline_missing")
            }
            (_, "illegal_argument_exception") if says("no write index is defined") => {
                park("no_write_index")
            }
            (401 | 403, _) => park("forbidden"),
            (_, "document_missing_exception") => reject("missing_document"),
            (404, _) => park("not_found"),
            (409, _) => Verdict::Retry(Cause::new("conflict", "")),
            (
                _,
                "mapper_parsing_exception"
                | "document_parsing_exception"
                | "strict_dynamic_mapping_exception",
            )
            | (400, "illegal_argument_exception") => reject("mapping"),
            (_, "fail_processor_exception") => reject("pipeline"),
            (408 | 429, _) => Verdict::Retry(Cause::new(Cause::OVERLOADED, "")),
            (400..500, _) => reject("refused"),
            (502..=504, _) => Verdict::Retry(Cause::new("server_error", "")),
            _ => Verdict::Suspect(described("server_error")),
        }
    }
}
