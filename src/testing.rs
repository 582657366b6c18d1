//! What the unit tests share.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::codec::json::{self, Encoder};
use crate::event::msgpack::{Value, write};
use crate::event::{Batch, Entry, RecordId, Slice, Store, Tag, Time};
use crate::metrics::Metrics;
use crate::server::{Pipeline, Registry};

pub const TIME: (i64, u32) = (1_700_000_000, 123_456_789);

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(24224),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn packed(json: &str) -> Vec<u8> {
    let mut out = Vec::new();
    json::to_msgpack(json, &mut out).unwrap();
    out
}

pub fn text(value: Value<'_>) -> String {
    let mut out = Vec::new();
    Encoder::default().value(&mut out, value);
    String::from_utf8(out).unwrap()
}

pub fn batch_of(tag: &str, bodies: &[Vec<u8>]) -> Batch {
    let (time, mut end) = (Time::new(TIME.0, TIME.1), 0);
    let entries = bodies.iter().zip(1..).map(|(body, id)| {
        end += body.len();
        Entry::new(RecordId(id), time, time, Slice::new(0, end - body.len()..end))
    });
    Batch {
        tag: Tag::new(tag).unwrap(),
        entries: entries.collect(),
        store: Store::new([bodies.concat().into()]),
    }
}

pub fn batch(tag: &str, bodies: &[&str]) -> Batch {
    batch_of(tag, &bodies.iter().map(|body| packed(body)).collect::<Vec<_>>())
}

/// Gives every record this group and metadata.
pub fn with_surroundings(mut batch: Batch, group: &[u8], metadata: &[u8]) -> Batch {
    let segment = batch.store.next_segment();
    batch.store = batch.store.with([group, metadata].concat().into());
    for entry in &mut batch.entries {
        entry.group = Slice::new(segment, 0..group.len());
        entry.metadata = Slice::new(segment, group.len()..group.len() + metadata.len());
    }
    batch
}

pub fn bodies(batch: &Batch) -> Vec<String> {
    batch.records().map(|record| text(record.body())).collect()
}

pub fn settings<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    crate::config::node_of(yaml).and_then(|node| node.parse()).unwrap()
}

pub fn compile(
    yaml: &str,
    registry: &Registry,
    metrics: &Metrics,
) -> crate::settings::Result<Pipeline> {
    Pipeline::compile(
        &crate::config::Config::from_yaml(yaml, Path::new("test.yaml"))?,
        registry,
        metrics,
    )
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn any_scalar() -> impl Strategy<Value = Vec<u8>> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..12);
    prop_oneof![
        2 => Just(vec![0xc0]),
        1 => any::<bool>().prop_map(|value| written(|out| write::bool(out, value))),
        2 => (-3..300_i64).prop_map(|value| written(|out| write::int(out, value))),
        1 => any::<i64>().prop_map(|value| written(|out| write::int(out, value))),
        1 => any::<u64>().prop_map(|value| written(|out| write::uint(out, value))),
        1 => prop_oneof![Just(3.0), Just(f64::NAN), any::<f64>()].prop_map(|value| written(|out| write::float(out, value))),
        1 => any::<f32>().prop_map(|value| [&[0xca][..], &value.to_be_bytes()].concat()),
        3 => "[a-c\"\\\\\n\u{1}é ]{0,60}".prop_map(|value| written(|out| write::str(out, value))),
        1 => bytes().prop_map(|value| written(|out| write::str(out, value))),
        1 => bytes().prop_map(|value| written(|out| write::bin(out, &value))),
        1 => (any::<u8>(), bytes()).prop_map(|(kind, value)| [&[0xc7, value.len() as u8, kind][..], &value].concat()),
    ]
}

fn map_of(value: impl Strategy<Value = Vec<u8>> + 'static) -> impl Strategy<Value = Vec<u8>> {
    // Few names, so that keys repeat and scripts find them.
    let key = prop_oneof![12 => "[a-d]".prop_map(|key| written(|out| write::str(out, key))), 1 => any_scalar()];
    prop_oneof![8 => 0..6_usize, 1 => 16..20_usize]
        .prop_flat_map({
            let member = (key, value).boxed();
            move |size| prop::collection::vec(member.clone(), size)
        })
        .prop_map(|members| {
            written(|out| {
                write::map(out, members.len());
                members.iter().for_each(|(key, value)| out.extend(key.iter().chain(value)));
            })
        })
}

/// Any map, awkward ones above all.
pub fn any_record() -> impl Strategy<Value = Vec<u8>> {
    let value = any_scalar().prop_recursive(3, 24, 4, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..4).prop_map(|items| {
            written(|out| {
                write::array(out, items.len());
                out.extend(items.concat());
            })
        });
        prop_oneof![1 => array, 3 => map_of(inner).boxed()]
    });
    map_of(value)
}
