//! One sender's connection.
//!
//! Forward has no way to refuse, and most senders ask for no ack, so closing a socket can lose
//! what is in it. A connection therefore ends by sending the acks that it owes, half-closing, and
//! storing whatever still arrives without asking for one.
//!
//! - A sender that waits for each ack, as Fluent Bit and Fluentd do, sends a frame again if it gets
//!   none. Its frame is stored only if it can get one, since not every resend can be recognised.
//! - One that writes ahead of its acks, as Node's logger does, may send nothing again. Its late
//!   frames are stored.
//! - Only a sender whose frames have all asked for acks is closed for its age or for being idle. It
//!   must be, since Fluentd keeps using a half-closed connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Protocol;
use super::acks::{Acks, Ledger};
use super::arrival::Amending;
use super::decode::{self, Job, Late, Outcome};
use super::opening::open;
use crate::codec::forward::{Encoding, FrameError, Framer, Layout};
use crate::input::Gauges;
use crate::intake::{Arrival, Inbox, Port};
use crate::net::{Expiry, Peer, Stream};

/// After a job this small that nobody waits for, more is left to gather in the socket.
const SMALL_JOB_BYTES: usize = 64 << 10;
const GATHER_TIME: Duration = Duration::from_millis(10);

// At shutdown: how long frames are still acked, how long if one is in hand, and how long a
// sender that does not close its end may be silent between frames and inside one.
const LAST_ACKS: Duration = Duration::from_millis(100);
const LAST_ACKS_IN_FRAME: Duration = Duration::from_secs(2);
pub const SILENCE: Duration = Duration::from_secs(1);
const SILENCE_IN_FRAME: Duration = Duration::from_secs(3);

/// A sender that has all its acks and is silent for this long is unlikely to cross a half-close.
const LULL: Duration = Duration::from_millis(20);
/// However short the age, a sender that writes ahead gets this long to have all its acks for once.
/// Ending it sooner would leave the frames of a whole sync without theirs.
const CATCHING_UP: Duration = Duration::from_secs(2);
/// How long a sender that keeps writing gets to read its last acks, which a reset could discard.
const LINGER: Duration = Duration::from_secs(5);

/// How a connection ends, as the reason and cause of a refusal if that is inside a frame.
type End = (&'static str, &'static str);
const CUT_SHORT: End = ("cut_short", "the connection ended inside a frame");
const IDLE: End = ("idle", "the sender was silent inside a frame for longer than idle_timeout");

pub async fn serve(
    mut stream: Stream,
    peer: Peer,
    protocol: Arc<Protocol>,
    port: Port,
    gauges: Gauges,
    stop: CancellationToken,
) {
    let Some(peer) = protocol.door.sender(&mut stream, peer, &port, &stop).await else { return };
    gauges.open.inc();
    match Box::pin(open(stream, peer, &protocol, &stop)).await {
        Ok(stream) => {
            let (input, output) = tokio::io::split(stream);
            let ledger = Ledger::new();
            let (owed, writing) = ledger.open(output, protocol.idle_timeout);
            let reader = Reader {
                inbox: port.inbox(),
                framing: None,
                admitted: false,
                passes_gate: false,
                usual_size: 0,
                owed: Some(owed),
                stopping_since: None,
                ledger: &ledger,
                expiry: None,
                closing_since: None,
                always_asks: None,
                writes_ahead: false,
                sender_fields: None,
                protocol: &protocol,
                port: &port,
                gauges: &gauges,
                stop: &stop,
                peer,
            };
            tokio::join!(reader.run(input), writing);
        }
        Err(Some((reason, cause))) => port.report_refusal(reason, peer, cause),
        Err(None) => {}
    }
    gauges.open.dec();
}

/// Waits for a moment at which a half-close is wanted, and is least likely to cross a frame.
async fn lull(ledger: &Ledger, stopping_since: Option<Instant>, expiry: Option<Expiry>) {
    match stopping_since {
        Some(since) => tokio::time::sleep_until(since + LAST_ACKS).await,
        None => Expiry::until_due(expiry).await,
    }
    ledger.settled().await;
    if stopping_since.is_none() && !expiry.is_some_and(Expiry::is_pressing) {
        tokio::time::sleep(LULL).await;
    }
}

struct Reader<'c> {
    inbox: Inbox,
    /// Known from the first byte on.
    framing: Option<(Encoding, Framer)>,
    /// Whether the frame under way was let in.
    admitted: bool,
    /// Whether the last frame that had to ask was let in. Its neighbours are then read in bulk.
    passes_gate: bool,
    usual_size: usize,
    /// Dropping it half-closes the connection.
    owed: Option<Acks<'c>>,
    ledger: &'c Ledger,
    /// It counts from the first byte. Fluentd keeps a heartbeat's connection for its next try, and
    /// would fail for ever once its pauses were longer than the age.
    expiry: Option<Expiry>,
    stopping_since: Option<Instant>,
    /// Since when a sender that always asks for acks has had its last.
    closing_since: Option<Instant>,
    /// Whether all its frames have asked for acks, once there is one.
    always_asks: Option<bool>,
    /// Whether it has ever sent a frame while an ack was owed.
    writes_ahead: bool,
    /// Looked up at its first frame, which spares probes the wait.
    sender_fields: Option<Arc<[u8]>>,
    protocol: &'c Protocol,
    port: &'c Port,
    gauges: &'c Gauges,
    stop: &'c CancellationToken,
    peer: Peer,
}

/// What the inbox holds.
#[derive(Default)]
struct Gathered {
    frames: Vec<Layout>,
    /// The bytes that they take in memory.
    len: usize,
    /// The tag of the next frame, if it has to wait.
    waiting: Option<String>,
    error: Option<FrameError>,
}

impl Reader<'_> {
    async fn run(mut self, mut input: impl AsyncRead + Unpin) {
        let (reason, cause) = loop {
            if let Err(end) = self.receive(&mut input).await {
                break end;
            }
            self.expiry = self.expiry.or_else(|| self.protocol.door.max_age.expiry());
            if let Err(error) = self.store().await {
                return self.port.report_refusal(error.reason(), self.peer, error);
            }
        };
        match (self.is_in_frame(), self.closing_since) {
            (true, None) => self.port.report_refusal(reason, self.peer, cause),
            (true, Some(_)) => self.count_late(Late::Left, 1),
            (false, _) => {}
        }
    }

    fn is_in_frame(&self) -> bool {
        !self.inbox.bytes().is_empty() || self.inbox.spilled() > 0
    }

    /// Waits for more bytes.
    async fn receive(&mut self, input: &mut (impl AsyncRead + Unpin)) -> Result<(), End> {
        loop {
            let (in_frame, stopping) = (self.is_in_frame(), self.stop.is_cancelled());
            let mut deadline = if stopping {
                self.shutdown_deadline(in_frame)
            } else {
                Instant::now() + self.protocol.idle_timeout
            };
            let always_asks = self.always_asks == Some(true);
            if always_asks && self.owed.is_none() {
                self.ledger.settled().await;
                let now = Instant::now();
                if now > *self.closing_since.get_or_insert(now) + LINGER {
                    return Err(CUT_SHORT);
                }
                deadline = now + SILENCE;
            }
            let lull = lull(self.ledger, self.stopping_since, self.expiry);
            let interruption = async {
                tokio::select! {
                    () = tokio::time::sleep_until(deadline) => {}
                    () = self.stop.cancelled(), if !stopping => {}
                }
            };
            let expected = self
                .framing
                .as_ref()
                .map_or(0, |(_, framer)| framer.least_size())
                .max(self.usual_size);
            let arrival = tokio::select! {
                biased;
                arrival = self.inbox.read(input, expected + expected / 4, self.passes_gate || !self.port.under_pressure()) => Some(arrival),
                () = interruption => None,
                () = lull, if self.owed.is_some() && !in_frame => {
                    self.half_close();
                    continue;
                }
            };
            match arrival {
                Some(Ok(Arrival::Data)) => return Ok(()),
                Some(Ok(Arrival::Full)) => self.spill().await,
                Some(Ok(Arrival::End) | Err(_)) => return Err(CUT_SHORT),
                None if self.inbox.waits_for_memory() => {}
                None if (stopping || always_asks) && self.owed.is_none() => return Err(CUT_SHORT),
                None if self.stop.is_cancelled() => {}
                None if in_frame || always_asks => return Err(IDLE),
                None if self.owed.is_none() && self.gauges.is_at_limit() => {
                    return Err(IDLE);
                }
                None => self.owed = None,
            }
        }
    }

    fn half_close(&mut self) {
        if self.owed.take().is_some() && !self.stop.is_cancelled() {
            self.gauges.aged.inc();
        }
    }

    /// Half-closes when that is due, and tells how long to wait for the sender.
    fn shutdown_deadline(&mut self, in_frame: bool) -> Instant {
        let now = Instant::now();
        let half_close = *self.stopping_since.get_or_insert(now)
            + if in_frame || !self.ledger.is_settled() { LAST_ACKS_IN_FRAME } else { LAST_ACKS };
        self.owed.take_if(|_| now >= half_close);
        match self.owed {
            Some(_) => half_close,
            None => now + if in_frame { SILENCE_IN_FRAME } else { SILENCE },
        }
    }

    async fn spill(&mut self) {
        let held = self.inbox.bytes().len();
        let count = self.framing.as_mut().map_or(0, |(_, framer)| framer.forget(held));
        self.inbox.spill(count).await;
    }

    /// Stores the whole frames in the inbox.
    async fn store(&mut self) -> Result<(), FrameError> {
        loop {
            let was_spooled = self.inbox.spilled() > 0;
            let Gathered { frames, len, waiting, error } = self.gather();
            let more = was_spooled && !frames.is_empty();
            if !frames.is_empty() {
                self.submit(frames, len).await?;
            }
            error.map_or(Ok(()), Err)?;
            match waiting {
                Some(tag) => self.wait_for_room(&tag).await,
                None if more => {}
                None => return Ok(()),
            }
        }
    }

    fn gather(&mut self) -> Gathered {
        let (mut gathered, bytes, spilled) =
            (Gathered::default(), self.inbox.bytes(), self.inbox.spilled());
        let Some(&first) = bytes.first() else { return gathered };
        let (_, framer) = self.framing.get_or_insert_with(|| {
            (
                Encoding::of(first),
                Framer::new(Encoding::of(first), self.protocol.limits.frame_bytes),
            )
        });
        while gathered.len < bytes.len() {
            let rest = &bytes[gathered.len..];
            if !self.admitted {
                self.admitted = spilled > 0 || !self.port.under_pressure();
                if let Some(tag) = (!self.admitted).then(|| framer.peek_tag(rest)).flatten() {
                    let protocol = self.port.settings::<Protocol>();
                    let tag = protocol
                        .as_deref()
                        .unwrap_or(self.protocol)
                        .amendments
                        .tag(&tag)
                        .into_owned();
                    self.admitted = self.port.admits(self.peer, &tag);
                    self.passes_gate = self.admitted;
                    gathered.waiting = (!self.admitted).then_some(tag);
                }
            }
            // Whole frames in a large buffer go through, because waiting with them would hold memory.
            if gathered.waiting.is_some() && !self.inbox.is_large() {
                break;
            }
            match framer.advance(rest) {
                Ok(Some(layout)) => {
                    (self.admitted, gathered.waiting) = (false, None);
                    gathered.len += layout.len - spilled;
                    gathered.frames.push(layout);
                    if spilled > 0 {
                        break;
                    }
                }
                Ok(None) => break,
                Err(error) => return Gathered { error: Some(error), ..gathered },
            }
        }
        gathered
    }

    async fn submit(&mut self, frames: Vec<Layout>, len: usize) -> Result<(), FrameError> {
        self.writes_ahead |= !self.ledger.is_settled();
        let fate = if self.writes_ahead { Late::Stored } else { Late::Left };
        let late = self.owed.is_none().then_some(fate);
        let encoding =
            self.framing.as_ref().map_or(Encoding::MessagePack, |(encoding, _)| *encoding);
        self.usual_size = frames.last().map_or(0, |frame| frame.len);
        self.warn_of_large(&frames);
        let amendments = self.protocol.amendments.clone();
        if self.sender_fields.is_none() && !amendments.sender_keys.is_empty() {
            self.sender_fields =
                Some(Box::pin(amendments.sender_keys.fields(self.peer)).await.into());
        }
        let sender_fields = self.sender_fields.clone();
        let mut job = Job {
            source: self.inbox.take(len).await,
            frames,
            encoding,
            limits: self.protocol.limits,
            late,
        };
        let (outcome, receipt) = self
            .port
            .submit(self.peer, move |feed| {
                let sender_fields = sender_fields.as_deref().unwrap_or_default();
                let amendments = feed.settings::<Protocol>().map_or(amendments, |protocol| {
                    job.limits = protocol.limits;
                    protocol.amendments.clone()
                });
                decode::run(job, &mut Amending { feed, amendments: &amendments, sender_fields })
            })
            .await
            .ok_or(FrameError::Malformed("decoding it did not finish"))?;
        self.report(&outcome);
        if late.is_some() {
            self.count_late(Late::Left, outcome.left);
            self.count_late(Late::Stored, outcome.asking - outcome.left);
        } else {
            self.writes_ahead |= outcome.asking > 1;
        }
        if outcome.has_unasked {
            self.always_asks = Some(false);
        } else if outcome.asking > 0 {
            self.always_asks.get_or_insert(true);
        }
        match &self.owed {
            Some(owed) if !outcome.acks.is_empty() => owed.owe(receipt, outcome.acks).await,
            _ if len < SMALL_JOB_BYTES
                && !self.port.under_pressure()
                && !self.stop.is_cancelled() =>
            {
                tokio::time::sleep(GATHER_TIME).await
            }
            _ => {}
        }
        let patience = if self.writes_ahead { CATCHING_UP } else { Duration::ZERO };
        if self.expiry.is_some_and(|it| it.is_overdue(patience)) && !self.stop.is_cancelled() {
            self.half_close();
        }
        self.owed.take_if(|_| !self.protocol.keepalive);
        outcome.error.map_or(Ok(()), Err)
    }

    fn report(&self, outcome: &Outcome) {
        for _ in 0..outcome.not_logs {
            self.port.report_refusal(
                "not_logs",
                self.peer,
                "the frame holds metrics or traces; it is acked and left out",
            );
        }
        for _ in 0..outcome.too_large {
            let cause = "the frame is over drop_frames_over; it is left out, and gets no ack";
            self.port.report_refusal("too_large", self.peer, cause);
        }
    }

    fn count_late(&self, fate: Late, frames: usize) {
        if frames > 0 {
            let fate = if fate == Late::Stored { "stored" } else { "left" };
            let late = self.port.metrics().counter(
                "logweir_input_late_frames_total",
                "Frames that asked for an ack after a half-close: stored, or left to be sent again.",
                &[("input", self.port.name()), ("fate", fate)],
            );
            late.inc_by(frames as u64);
        }
    }

    fn warn_of_large(&self, frames: &[Layout]) {
        let large = frames.iter().find(|frame| frame.len > self.protocol.usual_frame_bytes);
        if let Some(Layout { len: bytes, .. }) = large {
            let (input, peer) = (self.port.name(), self.peer);
            tracing::warn!(input, %peer, bytes, advice = "make the sender's chunks smaller", "a frame is over warn_of_frames_over, and is stored all the same");
        }
    }

    async fn wait_for_room(&mut self, tag: &str) {
        if self.inbox.is_large() {
            self.spill().await;
        }
        self.gauges.paused.inc();
        self.port.admission(self.peer, tag).await;
        self.gauges.paused.dec();
        self.admitted = true;
    }
}
