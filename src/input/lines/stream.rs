//! One sender's connection.
//!
//! A sender cannot know what a close has lost. So a connection ends by half-closing, and storing
//! whatever still arrives.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::decode::Message;
use super::{GATHER_TIME, Receiver, SMALL_JOB_BYTES};
use crate::codec::lines::{Cut, Splitter};
use crate::input::{Gauges, door};
use crate::intake::{Arrival, Inbox, Port};
use crate::net::{Expiry, Peer, Stream};

/// At shutdown: how long a sender that does not close its end may be silent.
const SILENCE: Duration = Duration::from_secs(1);
/// Bounds the list of a job's messages, however short they are.
const MAX_JOB_MESSAGES: usize = 32 << 10;

pub async fn serve(
    mut stream: Stream,
    peer: Peer,
    receiver: Arc<Receiver>,
    port: Port,
    gauges: Gauges,
    stop: CancellationToken,
) {
    let expiry = receiver.door.max_age.expiry();
    let Some(peer) = receiver.door.sender(&mut stream, peer, &port, &stop).await else { return };
    if !receiver.lets_in(peer, &port) {
        return;
    }
    gauges.open.inc();
    if let Some(stream) = door::secure(receiver.tls.as_ref(), stream, peer, &port, &stop).await {
        let connection = Connection {
            stream,
            inbox: port.inbox(),
            splitter: Splitter::new(
                receiver.framing,
                &receiver.delimiter,
                receiver.max_message_bytes,
            ),
            sender_fields: None,
            is_half_closed: false,
            expiry,
            is_sent_away: false,
            usual_size: 0,
            receiver: &receiver,
            port: &port,
            gauges: &gauges,
            stop: &stop,
            peer,
        };
        connection.run().await;
    }
    gauges.open.dec();
}

struct Connection<'c> {
    stream: Stream,
    inbox: Inbox,
    splitter: Splitter<'c>,
    sender_fields: Option<Arc<[u8]>>,
    is_half_closed: bool,
    /// Until it is due.
    expiry: Option<Expiry>,
    /// To make room for others.
    is_sent_away: bool,
    /// Of its last job.
    usual_size: usize,
    receiver: &'c Arc<Receiver>,
    port: &'c Port,
    gauges: &'c Gauges,
    stop: &'c CancellationToken,
    peer: Peer,
}

impl Connection<'_> {
    async fn run(mut self) {
        let closed = loop {
            match self.receive().await {
                Some(Arrival::Data) => self.store().await,
                Some(Arrival::Full) => self.spill().await,
                end => break end.is_some(),
            }
        };
        if let Some(last) = self.splitter.finish(self.inbox.bytes().len(), closed) {
            self.submit(vec![last]).await;
        }
    }

    /// `None` if the connection has broken, or its sender is given up.
    async fn receive(&mut self) -> Option<Arrival> {
        loop {
            let stopping = self.stop.is_cancelled();
            if stopping {
                self.half_close().await;
            } else if self.expiry.take_if(|expiry| expiry.is_due()).is_some() {
                self.gauges.aged.inc();
                self.half_close().await;
            }
            let reading =
                self.inbox.read(&mut self.stream, 2 * self.usual_size, !self.port.under_pressure());
            let patience = if stopping { SILENCE } else { self.receiver.idle_timeout };
            tokio::select! {
                biased;
                arrival = reading => return arrival.ok(),
                () = self.stop.cancelled(), if !stopping => continue,
                () = Expiry::until_due(self.expiry), if !stopping => continue,
                () = tokio::time::sleep(patience) => {}
            }
            if self.inbox.waits_for_memory() {
                continue;
            }
            // Many senders write a line before they notice an end, so only a crowd is sent away.
            if stopping || self.is_sent_away {
                return None;
            }
            if self.gauges.is_at_limit() {
                self.is_sent_away = true;
                self.half_close().await;
            }
        }
    }

    async fn half_close(&mut self) {
        if !std::mem::replace(&mut self.is_half_closed, true) {
            let _ = tokio::time::timeout(SILENCE, self.stream.shutdown()).await;
        }
    }

    async fn spill(&mut self) {
        let count = self.splitter.forget(self.inbox.bytes().len());
        self.inbox.spill(count).await;
    }

    /// Stores the whole messages in the inbox, and waits until the one under way is admitted.
    async fn store(&mut self) {
        loop {
            let was_spooled = self.inbox.spilled() > 0;
            let (cuts, waiting) = self.gather();
            let is_done = cuts.is_empty() || !was_spooled && cuts.len() < MAX_JOB_MESSAGES;
            match waiting {
                // What is in a small buffer can wait there.
                Some(tag) if !self.inbox.is_large() => {
                    self.wait_for_room(&tag).await;
                    self.submit(cuts).await;
                }
                Some(tag) if is_done => {
                    self.submit(cuts).await;
                    if self.inbox.is_large() {
                        self.spill().await;
                    }
                    self.wait_for_room(&tag).await;
                }
                _ => self.submit(cuts).await,
            }
            if is_done {
                break;
            }
        }
        if (1..SMALL_JOB_BYTES).contains(&self.usual_size)
            && !self.port.under_pressure()
            && !self.stop.is_cancelled()
        {
            self.usual_size = 0;
            tokio::time::sleep(GATHER_TIME).await;
        }
    }

    /// The whole messages, and the tag of the first among them and the next that has to wait.
    fn gather(&mut self) -> (Vec<Cut>, Option<String>) {
        let (mut rest, spilled) = (self.inbox.bytes(), self.inbox.spilled());
        let (mut cuts, mut waiting) = (Vec::new(), None);
        let asks = spilled == 0 && self.port.under_pressure();
        let latest = asks.then(|| self.port.settings::<Receiver>()).flatten();
        while !rest.is_empty() && cuts.len() < MAX_JOB_MESSAGES {
            let cut = self.splitter.advance(rest);
            if asks && waiting.is_none() {
                let start =
                    cut.as_ref().map_or(self.splitter.peek(rest), |cut| &rest[cut.text.clone()]);
                // Without its whole priority, the next message has no tag yet.
                let tag = (start.len() >= "<191>".len() || cut.is_some() && !start.is_empty())
                    .then(|| latest.as_ref().unwrap_or(self.receiver).decoder.tag_of(start));
                waiting = tag.filter(|tag| !self.port.admits(self.peer, tag));
            }
            let Some(cut) = cut else { break };
            rest = &rest[cut.len - spilled..];
            cuts.push(cut);
            if spilled > 0 {
                break;
            }
        }
        (cuts, waiting)
    }

    async fn wait_for_room(&mut self, tag: &str) {
        self.gauges.paused.inc();
        self.port.admission(self.peer, tag).await;
        self.gauges.paused.dec();
    }

    async fn submit(&mut self, cuts: Vec<Cut>) {
        if cuts.is_empty() {
            return;
        }
        let sender_fields = match &self.sender_fields {
            Some(fields) => fields.clone(),
            None => Box::pin(self.receiver.sender_keys.fields(self.peer)).await.into(),
        };
        self.sender_fields = Some(sender_fields.clone());
        self.usual_size = cuts.iter().map(|cut| cut.len).sum();
        let source = self.inbox.take(self.usual_size - self.inbox.spilled()).await;
        let receiver = self.receiver.clone();
        let job = self.port.submit(self.peer, move |feed| {
            let bytes = source.view(source.all()).ok()?;
            let messages = cuts.into_iter().scan(&bytes[..], |rest, Cut { text, len, flaw }| {
                let text = &rest.split_off(..len)?[text];
                Some(Message { text, flaw, sender_fields: &sender_fields })
            });
            let receiver = feed.settings().unwrap_or(receiver);
            receiver.decoder.run(messages, bytes.len(), feed);
            Some(())
        });
        if !matches!(job.await, Some((Some(()), _))) {
            self.port.report_refusal("unavailable", self.peer, "its messages could not be stored");
        }
    }
}
