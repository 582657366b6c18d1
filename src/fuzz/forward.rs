//! A Forward connection gives the same records, ids and acks however its bytes are cut, and
//! whether or not its frames are spooled.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Check;
use super::records::{Received, packed};
use crate::codec::forward::handshake::{Helo, Ping};
use crate::codec::forward::{Encoding, Framer};
use crate::event::msgpack::{self, write};
use crate::input::forward::Limits;
use crate::input::forward::decode::{self, Job};
use crate::intake::Source;

pub const STREAM: Check = Check { name: "forward", run: stream, seeds };

/// Low enough for small inputs to pass them.
const LIMITS: Limits =
    Limits { frame_bytes: 16 << 10, record_bytes: 256, kept_frame_bytes: usize::MAX };

fn seeds() -> Vec<Vec<u8>> {
    let at = |time: &[u8], record| [b"\x92", time, &packed(record)].concat();
    let entries = [
        at(b"\x92\xff\x80", r#"{"resource":{"attributes":{"a":1}},"scope":{}}"#),
        at(b"\xd7\0\x65\x53\xf1\0\x07\x5b\xcd\x15", r#"{"log":"a","k":{"n":[1,2.5]}}"#),
        at(b"\x92\xfe\x80", "{}"),
        at(&packed(r#"[1.5,{"otlp":{"span_id":"12345678"},"m":1}]"#), r#"{"log":"b"}"#),
        at(b"\xc0", "[]"),
    ];
    let plain = entries.concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(&plain).unwrap();
    let packed_frame = |payload: &[u8]| {
        let mut frame = b"\x93\xa3app".to_vec();
        write::bin(&mut frame, payload);
        [frame, packed(r#"{"chunk":"YJ3kq1mB0dWl5m2vXo8xzg==\n","compressed":"text"}"#)].concat()
    };
    let messages = [
        r#"["a",1,{"n":0}]"#,
        r#"["b",2.5,{"n":1},{"chunk":"c","metadata":{"m":1}}]"#,
        r#"["a",[[3,{"n":2}]],{"fluent_signal":1,"chunk":"d"}]"#,
        r#"["a","noon",{"n":3},{"chunk":"e"}]"#,
    ];
    let handshake = Helo { nonce: vec![1], auth: vec![2] }.ping("host", b"salt", "key", None);
    vec![
        [&b"\x93\xa3app\x95"[..], &plain, &packed(r#"{"chunk":"c"}"#), b"\xc0"].concat(),
        packed_frame(&plain),
        packed_frame(&gzip.finish().unwrap()),
        packed_frame(&zstd::encode_all(&plain[..], 1).unwrap()),
        messages.map(packed).concat(),
        messages.join("\n").into_bytes(),
        handshake,
    ]
}

fn stream(input: &[u8]) -> bool {
    if input.is_empty() {
        return false;
    }
    let is_ping = msgpack::check(input).is_ok_and(|message| Ping::read(message).is_some());
    let [whole, again] = [(); 2].map(|()| Connection::read(input, input.len(), false));
    for (piece, spools) in [(1, false), (2 + input.len() % 61, true)] {
        let cut = Connection::read(input, piece, spools);
        assert_eq!(cut.received.documents(), whole.received.documents());
        assert_eq!(cut.received.rejected, whole.received.rejected);
        assert_eq!(
            (&cut.acks, cut.not_logs, cut.failed),
            (&whole.acks, whole.not_logs, whole.failed)
        );
        // Fresh ids differ on every reading, and the others on none.
        for (index, (_, id, _)) in whole.received.records.iter().enumerate() {
            let has_it = |other: &Connection| other.received.records[index].1 == *id;
            assert_eq!(has_it(&cut), has_it(&again), "the id of record {index}");
        }
    }
    is_ping || !whole.failed
}

#[derive(Default)]
struct Connection {
    received: Received,
    acks: Vec<u8>,
    not_logs: usize,
    /// The cause may depend on the cuts: a frame can be both too large and malformed.
    failed: bool,
}

impl Connection {
    /// With `spools`, a frame that is not whole after a piece goes to a file.
    fn read(stream: &[u8], piece: usize, spools: bool) -> Self {
        let encoding = Encoding::of(stream[0]);
        let (mut connection, mut framer) =
            (Self::default(), Framer::new(encoding, LIMITS.frame_bytes));
        // Where the next job starts, and where the bytes that the framer still needs do.
        let (mut start, mut held) = (0, 0);
        for end in (piece..stream.len()).step_by(piece).chain([stream.len()]) {
            while held < end && !connection.failed {
                let (was_spooled, mut frames, mut len) = (held > start, Vec::new(), 0);
                while held < end && (frames.is_empty() || !was_spooled) {
                    framer.peek_tag(&stream[held..end]);
                    let found = framer.advance(&stream[held..end]);
                    connection.failed = found.is_err();
                    let Ok(Some(layout)) = found else { break };
                    len += layout.len;
                    held = start + len;
                    frames.push(layout);
                }
                if frames.is_empty() {
                    break;
                }
                let source = source(stream, start..start + len, was_spooled);
                connection.decode(Job { source, frames, encoding, limits: LIMITS, late: None });
                start += len;
            }
            if spools {
                held += framer.forget(end - held);
            }
        }
        // Order holds within a tag only.
        connection.received.records.sort_by(|a, b| str::cmp(&a.0, &b.0));
        connection
    }

    fn decode(&mut self, job: Job) {
        let outcome = decode::run(job, &mut self.received);
        self.acks.extend(outcome.acks);
        self.not_logs += outcome.not_logs;
        self.failed |= outcome.error.is_some();
    }
}

fn source(stream: &[u8], range: Range<usize>, spooled: bool) -> Source {
    thread_local!(static SPOOL: Arc<std::fs::File> = Arc::new(tempfile::tempfile().unwrap()));
    if !spooled {
        return Source::Memory(stream[range].to_vec().into());
    }
    let file = SPOOL.with(Arc::clone);
    file.write_all_at(&stream[range.clone()], 0).unwrap();
    Source::File(file, range.len())
}
