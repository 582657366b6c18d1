//! What the records of a run look like, and how they fall into frames and tags.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::input::Protocol;
use crate::line::{self, pick};
use crate::record::{PODS, Record};
use crate::traffic::{RECORDS_PER_FRAME, pod_of_frame};

const LARGE_BYTES: usize = 64_000;
/// About the length of a usual line.
const TEXT_BYTES: usize = 200;
/// About as many of a wide record's keys take the bytes of a usual record.
const KEYS_PER_RECORD_SIZE: u64 = 25;
/// Well within the 64 levels of a frame that Fluent Bit reads.
const DEPTH: usize = 24;
const RECORDS_PER_TAG: u64 = 10;

const FOREIGN_WORDS: &[&str] = &[
    "заказ",
    "обработан",
    "注文を処理しました",
    "连接超时",
    "결제",
    "σφάλμα",
    "الطلب",
    "größer",
    "déjà",
    "🚚",
];
const ESCAPED_WORDS: &[&str] =
    &["\"id\"", "C:\\app\\bin", "\n\tat", "\u{1b}[31m", "\u{1b}[0m", "\\\"a\\\"", "\r\n", "\t"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Usual,
    /// About 100 bytes.
    Small,
    /// A line of 64 KB.
    Large,
    NonAscii,
    Escapes,
    /// With this many further keys.
    Wide(u64),
    Deep,
    /// Each record of a frame is another pod's.
    Mixed,
    /// Short frames, which take turns under this many tags.
    ManyTags(usize),
    OneTag,
}

pub static SHAPES: &[(&str, Shape)] = &[
    ("usual", Shape::Usual),
    ("small", Shape::Small),
    ("large", Shape::Large),
    ("non-ascii", Shape::NonAscii),
    ("escapes", Shape::Escapes),
    ("wide", Shape::Wide(200)),
    ("deep", Shape::Deep),
    ("mixed", Shape::Mixed),
    ("many-tags", Shape::ManyTags(100_000)),
    ("one-tag", Shape::OneTag),
];

impl Shape {
    /// Whether the protocol carries what sets this shape apart.
    pub fn fits(self, protocol: Protocol) -> bool {
        match (self, protocol) {
            (Self::Usual, _) | (_, Protocol::Forward | Protocol::Plain | Protocol::Message) => true,
            (Self::ManyTags(_) | Self::OneTag, _) | (_, Protocol::Traces) => false,
            // These take the time from a field, which a small record lacks.
            (_, Protocol::Json | Protocol::Tcp | Protocol::Files) => self != Self::Small,
            _ => matches!(self, Self::Large | Self::NonAscii | Self::Escapes),
        }
    }

    /// How many records take about the bytes of so many usual ones. Never more than those.
    pub fn scaled(self, records: u64) -> u64 {
        match self {
            Self::Large => records.div_ceil(100),
            Self::Wide(keys) => records.div_ceil(keys.div_ceil(KEYS_PER_RECORD_SIZE)),
            _ => records,
        }
    }

    pub fn records_per_frame(self) -> u64 {
        match self {
            Self::ManyTags(_) => RECORDS_PER_TAG,
            _ => self.scaled(RECORDS_PER_FRAME),
        }
    }

    pub fn record(self, seq: u64, frame: usize) -> Record {
        let source = pod_of_frame(frame);
        let pod = match self {
            Self::Mixed => &PODS[Rng::with_seed(seq).fork().usize(..PODS.len())],
            _ => source,
        };
        let mut record = Record { source, shape: self, ..Record::new(seq, pod) };
        let rng = &mut Rng::with_seed(record.seed);
        let mut text = |bytes, word: fn(&mut Rng) -> String| {
            let mut text = word(rng);
            while text.len() < bytes {
                text.extend([" ", &word(rng)]);
            }
            line::with_message(pod.style, text)
        };
        match self {
            Self::Small => record.log = format!("order {} is paid", rng.u32(..)),
            Self::Large => record.log = text(LARGE_BYTES, line::message),
            Self::NonAscii => record.log = text(TEXT_BYTES, |rng| pick(rng, FOREIGN_WORDS).into()),
            Self::Escapes => record.log = text(TEXT_BYTES, |rng| pick(rng, ESCAPED_WORDS).into()),
            Self::ManyTags(tags) => record.container = Some(frame % tags),
            Self::OneTag => record.source = &PODS[0],
            Self::Usual | Self::Wide(_) | Self::Deep | Self::Mixed => {}
        }
        record
    }

    /// The members that follow the usual ones. No two records have the same values.
    pub fn further_members(self, seed: u64) -> Vec<(String, Value)> {
        let rng = &mut Rng::with_seed(seed);
        match self {
            Self::Wide(keys) => (0..keys).map(|n| (format!("field_{n}"), scalar(rng, n))).collect(),
            Self::Deep => {
                let leaf = json!([scalar(rng, 0), scalar(rng, 1)]);
                let wrap = |inner, n| json!({ "at": scalar(rng, n as u64), "cause": inner });
                vec![("context".to_owned(), (0..DEPTH).fold(leaf, wrap))]
            }
            _ => Vec::new(),
        }
    }
}

fn scalar(rng: &mut Rng, place: u64) -> Value {
    match place % 8 {
        1 | 5 => rng.u32(..1_000_000).into(),
        3 => rng.bool().into(),
        // Never whole, as Fluent Bit's Lua would make an integer of it.
        7 => (f64::from(rng.u16(..)) + 0.25).into(),
        _ => (0..rng.u8(4..24)).map(|_| rng.lowercase()).collect::<String>().into(),
    }
}
