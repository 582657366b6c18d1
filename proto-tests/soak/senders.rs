//! Senders that wait for each ack, and send the same bytes again when none comes.
//!
//! The records' time is off the whole millisecond, which lets logweir recognise a resend.

use std::ops::Range;

use serde_json::{Value, json};

use super::records::record;
use crate::support::forward::{Frame, Sender, entries};
use crate::support::http::Client;
use crate::support::msgpack::bin;
use crate::support::otlp::{self, PROTOBUF};
use crate::support::records::gzip;
use crate::support::wait::wait_until;

const TAG: &str = "raw.forward";
const MOST_RECORDS_IN_A_FRAME: usize = 500;
/// A small burst gets smaller frames, so that a kill still has many moments to fall on.
const LEAST_FRAMES_IN_A_BURST: usize = 50;

/// One sender's part of a burst. It is encoded beforehand, so that the sender always has a frame
/// under way.
pub enum Load {
    Forward(Vec<Frame>),
    Otlp(Vec<Vec<u8>>),
}

/// Deals the records out to four Forward senders and one for OTLP.
pub fn burst(numbers: Range<u64>) -> [Load; 5] {
    let records: Vec<_> = numbers.map(record).collect();
    let size = (records.len() / LEAST_FRAMES_IN_A_BURST).min(MOST_RECORDS_IN_A_FRAME);
    let part = |sender| records.chunks(size).skip(sender).step_by(5);
    [
        Load::Forward(part(0).map(|records| Frame::new(TAG, records)).collect()),
        Load::Forward(part(1).map(|records| Frame::new(TAG, records)).collect()),
        Load::Forward(part(2).map(packed).collect()),
        Load::Forward(part(3).map(compressed).collect()),
        Load::Otlp(part(4).map(otlp::encode).collect()),
    ]
}

fn packed(records: &[Value]) -> Frame {
    Frame::of_parts(TAG, &[bin(entries(records).concat())], json!({}))
}

fn compressed(records: &[Value]) -> Frame {
    Frame::of_parts(TAG, &[bin(gzip(&entries(records).concat()))], json!({ "compressed": "gzip" }))
}

impl Load {
    pub fn frames(&self) -> usize {
        match self {
            Self::Forward(frames) => frames.len(),
            Self::Otlp(bodies) => bodies.len(),
        }
    }

    /// Sends all of it, and gives the number of frames that went more than once.
    pub fn send(&self, forward_address: &str, otlp_url: &str, on_ack: impl Fn()) -> u64 {
        match self {
            Self::Forward(frames) => {
                let mut connection = None;
                send_each(frames, on_ack, |frame| {
                    let open = connection.take().or_else(|| Sender::try_connect(forward_address));
                    connection = open.and_then(|mut sender| sender.offer(frame).then_some(sender));
                    connection.is_some()
                })
            }
            Self::Otlp(bodies) => {
                let client = Client::plain();
                send_each(bodies, on_ack, |body| {
                    client.request("POST", otlp_url, &[PROTOBUF], body).is_ok_and(|reply| {
                        assert!(matches!(reply.status, 200 | 503), "{}", reply.text());
                        reply.status == 200
                    })
                })
            }
        }
    }
}

fn send_each<T>(frames: &[T], on_ack: impl Fn(), mut is_acked: impl FnMut(&T) -> bool) -> u64 {
    let mut resent = 0;
    for frame in frames {
        if !is_acked(frame) {
            resent += 1;
            wait_until("an ack", || is_acked(frame));
        }
        on_ack();
    }
    resent
}
