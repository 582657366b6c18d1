//! The mistakes that another binary can make, and its outputs in the other tools' files.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::settings::Node;
use crate::*;

/// Goes wrong as the tag says, and lists the checkpoints that it is opened with.
#[derive(Clone, Default)]
struct Faulty {
    opened: Arc<Mutex<Vec<Vec<u8>>>>,
    tag: String,
}

impl Output for Faulty {
    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        keys.push("", batch.len() + usize::from(&*batch.tag == "keys"));
    }
    fn open(&self, checkpoint: &[u8], _: &Handle) -> io::Result<Box<dyn Sink>> {
        self.opened.lock().push(checkpoint.to_vec());
        Ok(Box::new(self.clone()))
    }
}

impl Sink for Faulty {
    fn write(&mut self, _: &str, batch: &Batch, _: Range<usize>) {
        assert_ne!(&*batch.tag, "write");
        self.tag = batch.tag.to_string();
    }
    fn size(&self) -> usize {
        0
    }
    fn commit(&mut self) -> Commit {
        assert_ne!(self.tag, "commit");
        if self.tag == "positions" {
            return Answer::AllBut(vec![(2, Verdict::Delivered)]).into();
        }
        let verdicts = vec![Verdict::Delivered; if self.tag == "verdicts" { 1 } else { 2 }];
        let checkpoint = if self.tag == "checkpoint" { vec![0; 4001] } else { b"good".to_vec() };
        Commit { checkpoint: Some(checkpoint), ..Answer::Each(verdicts).into() }
    }
}

fn two_records(tag: &str) -> Batch {
    let mut batch = testing::batch(tag, &["{}", "{}"]);
    RecordId(1).hand_out(&mut batch.entries);
    batch
}

#[tokio::test]
async fn after_a_bug_the_records_are_kept_and_a_new_sink_goes_on() {
    for (tag, expected) in [
        ("write", "halve: the output's code panicked"),
        ("commit", "halve: the output's code panicked"),
        ("keys", "halve: the output did not give each record one partition"),
        ("verdicts", "again: the output's verdicts do not match its 2 records"),
        ("positions", "again: the output's verdicts do not match its 2 records"),
        ("checkpoint", "again: the output's checkpoint is over 4000 bytes"),
    ] {
        let faulty = Faulty::default();
        let output = output::Guarded { name: "out".into(), output: Arc::new(faulty.clone()) };
        let mut sink = output.open(b"first", &Handle::current()).unwrap();
        let mut send = |tag| {
            let (batch, mut keys) = (two_records(tag), Partitions::default());
            output.partition(&batch, &mut keys);
            keys.into_iter().for_each(|(key, count)| sink.write(&key, &batch, 0..count));
            match sink.commit().answer {
                Answer::Split(Verdict::Suspect(cause)) => format!("halve: {}", cause.detail),
                Answer::Failed(cause) => format!("again: {}", cause.detail),
                Answer::Each(verdicts) => format!("{verdicts:?}"),
                _ => unreachable!(),
            }
        };
        let delivered = "[Delivered, Delivered]";
        assert_eq!([send("fine"), send(tag), send("fine")], [delivered, expected, delivered]);
        assert_eq!(*faulty.opened.lock(), [&b"first"[..], b"good"]);
    }
}

#[test]
fn an_audit_finds_each_way_to_miscount() {
    let batch = two_records("t");
    let settle = |records: &[usize]| {
        let mut out = Emitter::new(&batch, 0, false, false).audited(true);
        records.iter().for_each(|&index| out.pass(batch.entries[index]));
        out.finish().err().unwrap_or("fine")
    };
    assert_eq!([settle(&[0, 1]), settle(&[1, 0])], ["fine"; 2]);
    assert!(settle(&[0]).ends_with("forgotten a record of this batch"));
    assert!(settle(&[0, 1, 1]).ends_with("settled a record of this batch twice"));
    assert!(settle(&[1, 1]).ends_with("and settled another twice"));
}

#[test]
fn a_name_that_is_taken_or_reserved_is_refused() {
    let add = |registry: Registry, name| registry.output(name, |_: Node, _| Ok(Faulty::default()));
    for (name, cause) in [
        ("mine", "it is registered twice"),
        ("stdout", "a built-in one has that name"),
        ("workers", "the name has another meaning in configurations"),
        ("copy", "the name has another meaning in configurations"),
        ("es", "the name has another meaning in configurations"),
        ("My Own", "use a-z, digits, _ and -"),
    ] {
        let error = add(add(Registry::built_in(), "mine"), name).announce().unwrap_err();
        assert!(error.to_string().ends_with(&format!("the output {name:?}: {cause}")), "{error}");
    }
    for name in ["drop", "match", "grep"] {
        let registry = Registry::built_in().stage(name, stage::sample::build);
        assert!(registry.announce().unwrap_err().to_string().contains(name));
    }
}

#[test]
fn parameters_are_read_as_their_settings_are_typed() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Settings {
        webhook: Option<Secret>,
        extras: BTreeMap<String, Secret>,
        limit: Option<Size>,
        patience: Period,
        rooms: Option<Vec<String>>,
        loud: Option<bool>,
    }
    let registry = Registry::built_in().output("chat", |_: Settings, _| Ok(Faulty::default()));
    registry.announce().unwrap();
    let keys = "  webhook hush1\n  extras {\"a\":\"hush2\"}\n  limit 8m\n  patience 5\n  rooms a, b\n  loud yes";
    let fluentd =
        format!("<source>\n@type forward\n</source>\n<match **>\n@type chat\n{keys}\n</match>");
    let fluent_bit = format!("[INPUT]\n  name forward\n[OUTPUT]\n  name chat\n{keys}\n");
    for (text, limit) in [(fluentd, 8 << 20), (fluent_bit, 8_000_000)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let config = config::Config::load(file.path()).unwrap();
        let settings: Settings = config.outputs[0].value.kinds[0].1.parse().unwrap();
        assert_eq!(settings.webhook.unwrap().expose(), "hush1");
        assert_eq!(settings.extras["a"].expose(), "hush2");
        assert_eq!((settings.limit, settings.patience), (Some(Size(limit)), Period::seconds(5)));
        assert_eq!((settings.rooms.unwrap().join("+"), settings.loud), ("a+b".into(), Some(true)));
        let shown = config::convert(file.path()).unwrap() + &config.dump();
        assert!(!shown.contains("hush"), "{shown}");
    }
}
