//! Numbered records, and what is asserted about them.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use serde_json::{Value, json};

/// The time of most records: seconds and nanoseconds, and as a document shows it.
pub const SECONDS: u32 = 1_700_000_000;
pub const NANOS: u32 = 123_456_789;
pub const TIMESTAMP: &str = "2023-11-14T22:13:20.123456789Z";

pub fn numbered(numbers: Range<u64>) -> Vec<Value> {
    numbers.map(|n| json!({ "n": n })).collect()
}

/// Records with `bytes` of text that does not compress, so that they take room on disk.
pub fn padded(numbers: Range<u64>, bytes: usize) -> Vec<Value> {
    let text = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..bytes).map(|_| random.alphanumeric()).collect::<String>()
    };
    numbers.map(|n| json!({ "n": n, "log": text(n) })).collect()
}

pub fn numbers(documents: &[Value]) -> Vec<u64> {
    let number = |document: &Value| {
        document["n"].as_u64().unwrap_or_else(|| panic!("{document} has no number"))
    };
    documents.iter().map(number).collect()
}

#[track_caller]
pub fn assert_each_once(documents: &[Value], expected: impl IntoIterator<Item = u64>) {
    let mut surplus: BTreeMap<u64, i64> = expected.into_iter().map(|n| (n, -1)).collect();
    for n in numbers(documents) {
        *surplus.entry(n).or_default() += 1;
    }
    let with_sign = |sign: i64| -> Vec<_> {
        surplus.iter().filter(|(_, count)| count.signum() == sign).map(|(n, _)| n).collect()
    };
    let (missing, extra) = (with_sign(-1), with_sign(1));
    assert!(
        missing.is_empty() && extra.is_empty(),
        "{} missing, first {:?}; {} repeated or unexpected, first {:?}",
        missing.len(),
        &missing[..missing.len().min(10)],
        extra.len(),
        &extra[..extra.len().min(10)],
    );
}

/// The text of one field in each document, sorted.
pub fn sorted_texts<'d>(documents: &'d [Value], key: &str) -> Vec<&'d str> {
    let mut texts: Vec<_> =
        documents.iter().map(|document| document[key].as_str().unwrap_or_default()).collect();
    texts.sort_unstable();
    texts
}

/// Asserts that the clock gave this time while the test ran.
#[track_caller]
pub fn assert_recent(timestamp: &Value) {
    let time: jiff::Timestamp = timestamp.as_str().expect("a time").parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).abs().as_mins() < 10, "{time} is not now");
}

pub fn to_json_lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

pub fn from_json_lines(text: &str) -> Vec<Value> {
    let parse =
        |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:.500}"));
    text.lines().map(parse).collect()
}

/// `base` with the top-level members of `changes` in place of its own.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    gzip_at(flate2::Compression::fast(), bytes)
}

pub fn gzip_at(level: flate2::Compression, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
