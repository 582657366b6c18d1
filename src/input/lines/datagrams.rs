//! Reads datagrams while a worker stores the ones before them.
//!
//! A UDP sender cannot be slowed. Waiting for one tag would make the system discard all of them,
//! uncounted, so a datagram without room is refused and counted. On a Unix socket the sender waits.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::decode::Message;
use super::{GATHER_TIME, Receiver, SMALL_JOB_BYTES};
use crate::codec::lines::Flaw;
use crate::input::SLICE_BYTES;
use crate::intake::Port;
use crate::net::{Address, DatagramSocket, Peer};

/// Above what UDP and, unless the system is tuned, a Unix socket can carry.
const MAX_DATAGRAM_BYTES: usize = 256 << 10;
const MAX_JOB_DATAGRAMS: usize = 8 << 10;
/// At shutdown: enough jobs to empty the system's queue, even if senders go on.
const LAST_JOBS: usize = 16;
const OVERFLOW_CHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    datagrams: Vec<(Range<usize>, Peer, Option<Flaw>)>,
}

impl Gathered {
    fn is_full(&self) -> bool {
        self.bytes.len() >= SLICE_BYTES || self.datagrams.len() >= MAX_JOB_DATAGRAMS
    }
}

struct Reader<'r> {
    socket: &'r DatagramSocket,
    receiver: &'r Receiver,
    port: &'r Port,
    space: Vec<u8>,
    gathered: Gathered,
    /// The tag of a gathered datagram whose sender can be made to wait.
    waiting: Option<String>,
}

pub async fn serve(
    socket: DatagramSocket,
    receiver: Arc<Receiver>,
    port: Port,
    stop: CancellationToken,
) {
    let mut reader = Reader {
        socket: &socket,
        receiver: &receiver,
        port: &port,
        space: vec![0; MAX_DATAGRAM_BYTES],
        gathered: Gathered::default(),
        waiting: None,
    };
    let (mut overflows, mut next_check) = (0, None);
    while !stop.is_cancelled() {
        if next_check.take_if(|due| *due <= tokio::time::Instant::now()).is_some() {
            count_overflows(&socket, &port, &mut overflows);
        }
        if reader.gathered.datagrams.is_empty() {
            tokio::select! {
                () = reader.read() => {}
                () = stop.cancelled() => {}
                () = tokio::time::sleep(OVERFLOW_CHECK), if next_check.is_some() => {}
            }
            continue;
        }
        if let Some(tag) = reader.waiting.take() {
            port.admission(Peer::default(), &tag).await;
        }
        next_check.get_or_insert_with(|| tokio::time::Instant::now() + OVERFLOW_CHECK);
        let gathered = std::mem::take(&mut reader.gathered);
        let mut storing = pin!(async {
            let is_small = gathered.bytes.len() < SMALL_JOB_BYTES && !gathered.is_full();
            store(gathered, &receiver, &port).await;
            if is_small {
                tokio::time::sleep(GATHER_TIME).await;
            }
        });
        loop {
            tokio::select! {
                biased;
                () = &mut storing => break,
                () = reader.read(), if !reader.gathered.is_full() && reader.waiting.is_none() => {}
            }
        }
    }
    for _ in 0..LAST_JOBS {
        reader.read_queued();
        store(std::mem::take(&mut reader.gathered), &receiver, &port).await;
    }
    count_overflows(&socket, &port, &mut overflows);
}

impl Reader<'_> {
    /// Cancelling it loses nothing.
    async fn read(&mut self) {
        match self.socket.receive(&mut self.space).await {
            Ok((len, peer)) => self.keep(len, peer),
            Err(error) => {
                self.port.report_refusal("unavailable", self.socket.address(), error);
                tokio::time::sleep(GATHER_TIME).await;
            }
        }
    }

    fn read_queued(&mut self) {
        for _ in 0..MAX_JOB_DATAGRAMS {
            match (!self.gathered.is_full()).then(|| self.socket.receive_queued(&mut self.space)) {
                Some(Ok((len, peer))) => self.keep(len, peer),
                _ => return,
            }
        }
    }

    fn keep(&mut self, len: usize, peer: Peer) {
        let (Self { receiver, port, .. }, mut text) = (&*self, &self.space[..len]);
        if !receiver.lets_in(peer, port) {
            return;
        }
        let tag = port.under_pressure().then(|| receiver.decoder.tag_of(text));
        // A job of several hosts has no peer, and slows them all.
        let refused =
            tag.filter(|tag| !port.admits(peer, tag) || !port.admits(Peer::default(), tag));
        if refused.is_some() && matches!(self.socket.address(), Address::Tcp(_)) {
            return port.report_refusal(
                "buffer_full",
                peer,
                "the buffer is full or a quota slows the sender, and a datagram is lost",
            );
        }
        if !receiver.keep_newline {
            text = text.strip_suffix(b"\n").unwrap_or(text);
            text = text.strip_suffix(b"\r").unwrap_or(text);
        }
        let is_too_large = text.len() > receiver.max_message_bytes || len == MAX_DATAGRAM_BYTES;
        let Gathered { bytes, datagrams } = &mut self.gathered;
        let place = bytes.len()..bytes.len() + text.len();
        datagrams.push((place, peer, is_too_large.then_some(Flaw::PartOfTooLarge)));
        bytes.extend_from_slice(text);
        self.waiting = refused;
    }
}

async fn store(Gathered { bytes, datagrams }: Gathered, receiver: &Arc<Receiver>, port: &Port) {
    let Some(&(_, first_peer, _)) = datagrams.first() else { return };
    let mut fields = HashMap::default();
    if !receiver.sender_keys.is_empty() {
        let peers: HashSet<_> =
            datagrams.iter().map(|&(_, peer, _)| receiver.sender_keys.identity(peer)).collect();
        let lookups = peers.into_iter().map(|peer| {
            let receiver = receiver.clone();
            async move { (peer, receiver.sender_keys.fields(peer).await) }
        });
        fields.extend(lookups.collect::<JoinSet<_>>().join_all().await);
    }
    // A log line about a bad message names this peer, so it must be the only one.
    let has_one_peer = datagrams.iter().all(|(_, peer, _)| peer.ip() == first_peer.ip());
    let (peer, receiver) =
        (if has_one_peer { first_peer } else { Peer::default() }, receiver.clone());
    let job = port.submit(peer, move |feed| {
        let messages = datagrams.into_iter().map(|(place, peer, flaw)| Message {
            text: &bytes[place],
            flaw,
            sender_fields: fields
                .get(&receiver.sender_keys.identity(peer))
                .map_or(&[0x80], Vec::as_slice),
        });
        receiver.decoder.run(messages, bytes.len(), feed);
    });
    if job.await.is_none() {
        port.report_refusal("unavailable", peer, "its messages could not be stored");
    }
}

fn count_overflows(socket: &DatagramSocket, port: &Port, counted: &mut u64) {
    let Some(total) = socket.overflows().filter(|total| total > counted) else { return };
    let (input, datagrams) = (port.name(), total - std::mem::replace(counted, total));
    let help = "Datagrams that the system discarded before they were read.";
    let metrics = port.metrics();
    metrics
        .counter("logweir_input_lost_datagrams_total", help, &[("input", input)])
        .inc_by(datagrams);
    tracing::warn!(
        input,
        datagrams,
        advice = "raise net.core.rmem_max, or send by TCP",
        "the system discarded datagrams, and their records are lost"
    );
}
