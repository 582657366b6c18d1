//! Runs a configuration's own tests: its real routes and stages, with no socket, disk or output.

mod difference;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Result;
use super::printing::say;
use crate::codec::json::{self, Encoder};
use crate::config::{Config, read_data};
use crate::event::msgpack;
use crate::event::{Batch, Entry, Record, RecordId, Slice, Store, Tag, Time};
use crate::server::{Registry, Rehearsal};
use crate::settings::no_such;

/// So that index names and times in the results do not depend on the day.
const USUAL_TIME: Time = Time::from_seconds(1_767_225_600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Relative to this file.
    config: PathBuf,
    /// The pods and namespaces that `kubernetes` steps know.
    #[serde(default)]
    kubernetes: Vec<Value>,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    name: String,
    input: Option<String>,
    send: Vec<Sent>,
    #[serde(default)]
    expect: BTreeMap<String, Vec<Expected>>,
    dropped: Option<u64>,
    dead_letters: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sent {
    tag: String,
    time: Option<jiff::Timestamp>,
    record: Map<String, Value>,
    metadata: Option<Map<String, Value>>,
    group: Option<Map<String, Value>>,
}

/// What is left out is not compared.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    #[serde(default, deserialize_with = "given")]
    tag: Option<String>,
    #[serde(default, deserialize_with = "given")]
    time: Option<jiff::Timestamp>,
    #[serde(default, deserialize_with = "given")]
    index: Option<String>,
    #[serde(default, deserialize_with = "given")]
    record: Option<Map<String, Value>>,
    /// Like `record`, which may have more fields.
    #[serde(default, deserialize_with = "given")]
    contains: Option<Map<String, Value>>,
    #[serde(default, deserialize_with = "given")]
    metadata: Option<Map<String, Value>>,
    #[serde(default, deserialize_with = "given")]
    group: Option<Map<String, Value>>,
}

/// A key that was left blank must not turn its check off.
fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> std::result::Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

pub fn run(files: &[PathBuf], registry: &Registry) -> Result {
    let (mut passed, mut failed) = (0, 0);
    for path in files {
        let file = File::read(path)?;
        if file.tests.is_empty() {
            return Err(format!("{} has no tests", path.display()).into());
        }
        let config =
            Config::load_for_tests(&path.parent().unwrap_or(Path::new("")).join(&file.config))?;
        for test in &file.tests {
            let name = test.name.replace(char::is_control, " ");
            let faults = test
                .run(&config, registry, &file.kubernetes)
                .map_err(|error| format!("{}: {name}: {error}", path.display()))?;
            say(format!("{}  {name}", if faults.is_empty() { "ok  " } else { "FAIL" }))?;
            faults.iter().try_for_each(|fault| say(format!("        {fault}")))?;
            *if faults.is_empty() { &mut passed } else { &mut failed } += 1;
        }
    }
    say(format!("{passed} passed, {failed} failed"))?;
    if failed == 0 { Ok(()) } else { Err("not all tests have passed".into()) }
}

impl File {
    fn read(path: &Path) -> Result<Self> {
        read_data(path).map_err(|error| match Config::load_for_tests(path) {
            Ok(_) => format!(
                "{} is a configuration, which `logweir check` takes; a test file has the keys \
                 `config` and `tests`",
                path.display()
            )
            .into(),
            Err(_) => error.into(),
        })
    }
}

impl Test {
    /// Gives a line for each way in which the results differ.
    fn run(&self, config: &Config, registry: &Registry, objects: &[Value]) -> Result<Vec<String>> {
        if self.send.is_empty()
            || (self.expect.is_empty() && self.dropped.is_none() && self.dead_letters.is_none())
        {
            return Err("a test needs `send`, and `expect`, `dropped` or `dead_letters`".into());
        }
        if self
            .expect
            .values()
            .flatten()
            .any(|expected| expected.contains.as_ref().is_some_and(Map::is_empty))
        {
            return Err("`contains` is empty, and so would check nothing".into());
        }
        let batches =
            self.send.iter().zip(1..).map(|(sent, id)| sent.to_batch(id)).collect::<Result<_>>()?;
        let results = Rehearsal::run(config, registry, self.input.as_deref(), objects, batches)?;
        let outputs: Vec<_> = results.outputs.iter().map(|(name, _)| name).collect();
        if let Some(unknown) = self.expect.keys().find(|name| !outputs.contains(name)) {
            return Err(no_such("output", unknown, &outputs).into());
        }

        let mut faults = Vec::new();
        for (output, batches) in &results.outputs {
            let found = batches
                .iter()
                .flat_map(|(index, batch)| batch.records().map(|record| describe(record, index)));
            let (found, expected): (Vec<_>, _) =
                (found.collect(), self.expect.get(output).map_or(&[][..], Vec::as_slice));
            for position in 0..found.len().max(expected.len()) {
                let lines = match (expected.get(position), found.get(position)) {
                    (Some(expected), Some(found)) => expected.differences(found),
                    (None, Some(found)) => vec![format!("was not expected: {found}")],
                    (_, None) => vec!["did not arrive".to_owned()],
                };
                faults.extend(
                    lines.iter().map(|line| format!("{output}, record {}: {line}", position + 1)),
                );
            }
        }
        if let Some(expected) = self.dropped.filter(|&expected| expected != results.dropped) {
            faults.push(format!("dropped: expected {expected}, found {}", results.dropped));
        }
        let (expected, found) = (self.dead_letters.unwrap_or(0), results.dead_letters.len());
        if expected != found {
            faults.push(format!("dead letters: expected {expected}, found {found}"));
            faults.extend(
                results
                    .dead_letters
                    .iter()
                    .map(|letter| format!("  at {}: {}", letter.at, letter.detail.escape_debug())),
            );
        }
        Ok(faults)
    }
}

impl Sent {
    fn to_batch(&self, id: u128) -> Result<Batch> {
        let mut bytes = Vec::new();
        let mut pack = |map: Option<&Map<_, _>>| -> Result<Slice> {
            let Some(map) = map else { return Ok(Slice::default()) };
            let start = bytes.len();
            json::to_msgpack(&json!(map).to_string(), &mut bytes)?;
            msgpack::check(&bytes[start..]).map_err(|_| "a record is nested too deep")?;
            Ok(Slice::new(0, start..bytes.len()))
        };
        let time = self.time.map_or(USUAL_TIME, Time::from);
        let entry = Entry {
            metadata: pack(self.metadata.as_ref())?,
            group: pack(self.group.as_ref())?,
            ..Entry::new(RecordId(id), time, time.max(USUAL_TIME), pack(Some(&self.record))?)
        };
        Ok(Batch {
            tag: Tag::new(&self.tag)?,
            entries: vec![entry],
            store: Store::new([bytes.into()]),
        })
    }
}

fn describe(record: Record<'_>, index: &str) -> Value {
    let unpack = |map: Option<msgpack::Value<'_>>| {
        let mut text = Vec::new();
        Encoder::default().value(&mut text, map.unwrap_or(msgpack::Value::EMPTY_MAP));
        serde_json::from_slice::<Value>(&text).expect("JSON that this program wrote")
    };
    json!({
        "tag": &**record.tag(),
        "time": record.entry.time.timestamp(),
        "index": index,
        "record": unpack(Some(record.body())),
        "metadata": unpack(record.metadata()),
        "group": unpack(record.group()),
    })
}

impl Expected {
    fn differences(&self, found: &Value) -> Vec<String> {
        let parts = [
            ("tag", json!(self.tag), true),
            ("time", json!(self.time), true),
            ("index", json!(self.index), true),
            ("record", json!(self.record), true),
            ("record", json!(self.contains), false),
            ("metadata", json!(self.metadata), true),
            ("group", json!(self.group), true),
        ];
        let given = parts.iter().filter(|(_, expected, _)| !expected.is_null());
        given
            .flat_map(|(key, expected, is_whole)| {
                difference::between(key, expected, &found[key], *is_whole)
            })
            .collect()
    }
}
