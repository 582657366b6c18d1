//! The server starts on damaged chunk files, and delivers what is whole.

use std::path::PathBuf;

use serde_json::json;

use crate::support::mock_bulk::MockBulk;
use crate::support::records::{assert_each_once, numbered, padded};
use crate::support::server::Server;

/// A killed server, whose one chunk file has ten frames of one record.
struct Backlog {
    mock: MockBulk,
    server: Server,
    path: PathBuf,
    bytes: Vec<u8>,
    frame_ends: Vec<usize>,
}

impl Backlog {
    fn new() -> Self {
        let mock = MockBulk::down();
        let mut server = Server::with_output(mock.output(json!({})));
        let (mut path, mut frame_ends) = (PathBuf::new(), Vec::new());
        for n in 0..10 {
            server.send("app", &padded(n..n + 1, 200));
            let files = server.data_dir().join("queues/output.out").read_dir().unwrap();
            let mut paths = files.map(|file| file.unwrap().path());
            path = paths.find(|path| path.extension() == Some("chunk".as_ref())).unwrap();
            frame_ends.push(path.metadata().unwrap().len() as usize);
        }
        server.kill();
        assert!(frame_ends.is_sorted_by(|a, b| a < b), "{frame_ends:?}");
        Self { mock, server, bytes: std::fs::read(&path).unwrap(), path, frame_ends }
    }

    /// Starts the server on the edited bytes. These records must arrive, and a new one after them.
    #[track_caller]
    fn expect_after_restart(&mut self, numbers: impl Iterator<Item = u64>) {
        std::fs::write(&self.path, &self.bytes).unwrap();
        self.server.restart();
        self.mock.recover();
        self.server.send("app", &numbered(10..11));
        self.server.drain();
        assert_each_once(&self.mock.stored(), numbers.chain([10]));
    }
}

#[test]
fn a_flipped_bit_costs_one_frame_which_is_counted_and_set_aside() {
    // In the frame's header, and in its payload.
    for offset in [5, 100] {
        let mut backlog = Backlog::new();
        let fifth = backlog.frame_ends[3]..backlog.frame_ends[4];
        backlog.bytes[fifth.start + offset] ^= 1;
        backlog.expect_after_restart((0..10).filter(|n| *n != 4));

        for unit in ["frames", "records"] {
            assert_eq!(backlog.server.metric(&format!("logweir_queue_damaged_{unit}_total")), 1);
        }
        let log = backlog.server.log();
        assert!(log.contains("were set aside") && log.contains("logweir buffer verify"), "{log}");
        let files = backlog.server.data_dir().join("damaged").read_dir().unwrap();
        let kept: Vec<_> = files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        assert_eq!(kept, [&backlog.bytes[fifth]]);
    }
}

#[test]
fn a_drain_that_meets_damage_does_not_call_the_directory_empty() {
    let mut backlog = Backlog::new();
    backlog.bytes[backlog.frame_ends[3] + 100] ^= 1;
    std::fs::write(&backlog.path, &backlog.bytes).unwrap();
    backlog.mock.recover();
    let outcome = backlog.server.tool(&["drain", "-c", "logweir.yaml", "--expect-empty"]);
    assert_eq!(outcome.code, Some(3));
    assert!(
        outcome.stderr.contains("0 dead letters and 1 files in damaged/"),
        "{}",
        outcome.stderr
    );
    assert_each_once(&backlog.mock.stored(), (0..10).filter(|n| *n != 4));
}

#[test]
fn an_empty_torn_or_zero_filled_file_gives_its_whole_frames() {
    // The frames that stay whole, the bytes of the next that stay, and the zeros after those.
    for (frames, torn, zeros) in
        [(0, 0, 0), (0, 7, 0), (9, 20, 0), (9, 100, 0), (9, 100, 4096), (10, 0, 4096)]
    {
        let mut backlog = Backlog::new();
        let kept = backlog.frame_ends[..frames].last().unwrap_or(&0) + torn;
        backlog.bytes.truncate(kept);
        backlog.bytes.resize(kept + zeros, 0);
        backlog.expect_after_restart(0..frames as u64);
    }
}

#[test]
fn a_damaged_cursor_loses_nothing() {
    let mut backlog = Backlog::new();
    std::fs::write(backlog.path.with_file_name("cursor"), [0xff; 5000]).unwrap();
    backlog.expect_after_restart(0..10);
}
