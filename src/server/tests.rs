//! The contracts that no built-in component uses yet, through components of another binary's kind.

use std::io::{Read, Write};
use std::ops::Range;

use parking_lot::Mutex;

use super::*;
use crate::buffer::fs::Disk;
use crate::buffer::{DEAD_LETTERS, DeadLetter, Snapshot};
use crate::event::msgpack::write;
use crate::event::{Batch, Entry};
use crate::metrics::Metrics;
use crate::output::{Answer, Commit, Output, Sink};
use crate::settings::Node;
use crate::stage::To;
use crate::stage::{Emitter, Held, Stage, StageFactory};
use crate::testing;

/// Holds records until one has `end`, and then joins them into `{"parts": COUNT}`. It panics on
/// the tag `panic`, and forgets the records of `forget`.
#[derive(Default)]
struct Joiner(Vec<Held>);

impl StageFactory for Joiner {
    fn instantiate(&self) -> crate::settings::Result<Box<dyn Stage>> {
        Ok(Box::<Self>::default())
    }
    fn holds(&self) -> bool {
        true
    }
}

impl Stage for Joiner {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        assert_ne!(&*batch.tag, "panic");
        for record in batch.records().filter(|_| &*batch.tag != "forget") {
            self.0.push(out.hold(record));
            if record.body().get(b"end").is_some() {
                let body = out.write(|body| {
                    write::map(body, 1);
                    write::str(body, "parts");
                    write::uint(body, self.0.len() as u64);
                });
                out.join(&mut self.0, Entry { body, ..*record.entry }, To::Next).unwrap();
            }
        }
    }
}

/// Lists what it gets, and the checkpoints that it is opened with.
#[derive(Clone, Default)]
struct Memo(Arc<Mutex<Vec<String>>>);

impl Output for Memo {
    fn open(&self, checkpoint: &[u8], _: &tokio::runtime::Handle) -> io::Result<Box<dyn Sink>> {
        self.0.lock().extend(
            (!checkpoint.is_empty()).then(|| format!("from {}", checkpoint.escape_ascii())),
        );
        Ok(Box::new(self.clone()))
    }
}

impl Sink for Memo {
    fn write(&mut self, _: &str, batch: &Batch, records: Range<usize>) {
        self.0.lock().extend_from_slice(&testing::bodies(batch)[records]);
    }
    fn size(&self) -> usize {
        0
    }
    fn commit(&mut self) -> Commit {
        Commit { checkpoint: Some(b"mark".to_vec()), ..Answer::Delivered.into() }
    }
}

/// Runs a server until it has acked each frame, stops it, and tells what its output saw.
async fn session(data_dir: &Path, frames: &'static [(&str, &str)]) -> Vec<String> {
    const CONFIG: &str = "
        http: off
        inputs: { in: { forward: { listen: '127.0.0.1:0' } } }
        routes: { main: [{ join: {} }, { to: out }] }
        outputs: { out: { memo: {} } }";
    let memo = Memo::default();
    let output = memo.clone();
    let registry = Registry::built_in()
        .stage("join", |_: Node, _| Ok(Joiner::default()))
        .output("memo", move |_: Node, _| Ok(output.clone()));
    let server =
        Server::start(testing::compile(CONFIG, &registry, &Metrics::default()).unwrap(), data_dir)
            .await
            .unwrap();
    let address = server.address_of("in").unwrap().to_string();
    let sender = tokio::task::spawn_blocking(move || {
        let mut socket = std::net::TcpStream::connect(address).unwrap();
        for (tag, record) in frames {
            write!(socket, r#"["{tag}",1,{record},{{"chunk":"c"}}]"#).unwrap();
            socket.read_exact(&mut [0; br#"{"ack":"c"}"#.len()]).unwrap();
        }
    });
    server.run(async { sender.await.unwrap() }).await.unwrap();
    memo.0.lock().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn held_records_are_acked_outlive_a_restart_and_are_joined_once() {
    let folder = tempfile::tempdir().unwrap();
    let first = session(folder.path(), &[("t", r#"{"end":1}"#), ("t", "{}"), ("t", "{}")]).await;
    assert_eq!(first, [r#"{"parts":1}"#]);
    assert_eq!(session(folder.path(), &[]).await, ["from mark"]);
    assert_eq!(
        session(folder.path(), &[("t", r#"{"end":1}"#)]).await,
        ["from mark", r#"{"parts":3}"#]
    );
    assert_eq!(
        session(folder.path(), &[("t", r#"{"end":1}"#)]).await,
        ["from mark", r#"{"parts":1}"#]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stage_that_panics_or_forgets_records_makes_dead_letters_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let delivered =
        session(folder.path(), &[("panic", "{}"), ("forget", "{}"), ("t", r#"{"end":1}"#)]).await;
    assert_eq!(delivered, [r#"{"parts":1}"#]);
    let mut letters = Vec::new();
    let queue = Snapshot::open(Arc::new(Disk), folder.path(), DEAD_LETTERS).unwrap();
    let read = queue.read(|parcel| {
        let letter = DeadLetter::of(parcel).unwrap();
        letters.push(format!("{} {} {}", &*parcel.batch.tag, letter.at, letter.reason));
        Ok(())
    });
    assert_eq!(read.unwrap().damaged_frames, 0);
    assert_eq!(letters, ["panic main.join stage_bug", "forget main.join stage_bug"]);
}
