//! One worker's frames, and its connections. What one server does not take goes to the next.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::frames::{Frame, Packer};
use super::{Connection, Shared};
use crate::event::Batch;
use crate::output::{Answer, Cause, Commit, Sink, Verdict};

/// The acks of this many frames fit in any socket's buffer, so the server never waits for us while
/// we wait for it.
const FRAMES_IN_FLIGHT: usize = 128;

pub struct Sender {
    shared: Arc<Shared>,
    packer: Packer,
    /// One place for each server.
    kept: Vec<Option<Connection>>,
}

/// A frame, and whether a server has it.
type Parcel = (Frame, bool);

impl Sender {
    pub fn new(shared: Arc<Shared>) -> Self {
        let kept = shared.servers.iter().map(|_| None).collect();
        Self { packer: Packer::new(shared.packing), shared, kept }
    }

    fn send(&mut self, server: usize, parcels: &mut [Parcel]) -> io::Result<()> {
        let shared = &self.shared;
        let mut kept = self.kept[server].take();
        let is_spent =
            |it: &mut Connection| Some(it.opened.elapsed()) >= shared.keepalive || !it.is_quiet();
        if let Some(spent) = kept.take_if(is_spent).filter(|_| !shared.packing.asks_ack) {
            // Its records count as delivered, so all that is left is to let the server read them.
            let _ = spent.close();
        }
        let mut connection =
            kept.map_or_else(|| shared.dial(&shared.servers[server]).connect(), Ok)?;
        let mut unsent: Vec<_> = parcels.iter_mut().filter(|(_, is_taken)| !is_taken).collect();
        for flight in unsent.chunks_mut(FRAMES_IN_FLIGHT) {
            let frames: Vec<_> = flight.iter().map(|(frame, _)| &frame.bytes[..]).collect();
            connection.send(&frames.concat())?;
            if shared.packing.asks_ack {
                await_acks(&mut connection, flight)?;
            } else if let Some(error) = connection.complaint() {
                return Err(error);
            }
        }
        match shared.keepalive {
            Some(_) => self.kept[server] = Some(connection),
            None if shared.packing.asks_ack => {}
            None => connection.close()?,
        }
        unsent.into_iter().for_each(|(_, is_taken)| *is_taken = true);
        Ok(())
    }

    /// With one server, the delivery loop says all that there is to say.
    fn note(&self, server: usize, error: Option<&io::Error>) {
        let Shared { name, servers, balancer, .. } = &*self.shared;
        servers[server].up.set(error.is_none().into());
        if balancer.lock().note(server, error.map(|_| Instant::now())) && servers.len() > 1 {
            let server = servers[server].address.to_string();
            match error {
                Some(error) => {
                    tracing::warn!(output = name, server, %error, advice = "check that server, and the network between", "a server is down; its records go to the others, or wait in the buffer")
                }
                None => {
                    tracing::info!(target: crate::logging::RECOVERY, output = name, server, "a server is back")
                }
            }
        }
    }
}

fn await_acks(connection: &mut Connection, flight: &mut [&mut Parcel]) -> io::Result<()> {
    for _ in 0..flight.len() {
        let id = connection.next_ack()?;
        let acked = flight.iter_mut().find(|(frame, is_taken)| {
            !is_taken && frame.chunk.as_ref().is_some_and(|chunk| chunk.as_bytes() == id)
        });
        acked.ok_or(io::Error::other("the ack is for another chunk"))?.1 = true;
    }
    Ok(())
}

impl Sink for Sender {
    fn write(&mut self, tag: &str, batch: &Batch, records: Range<usize>) {
        self.packer.add(if tag.is_empty() { &batch.tag } else { tag }, batch, records);
    }

    fn size(&self) -> usize {
        self.packer.size()
    }

    fn commit(&mut self) -> Commit {
        let mut parcels: Vec<_> = self.packer.take().into_iter().map(|it| (it, false)).collect();
        let (mut tried, mut cause) = (Vec::new(), Cause::new("connection", "no server is up"));
        loop {
            let Some(server) = self.shared.balancer.lock().pick(&tried, Instant::now()) else {
                break;
            };
            let sent = self.send(server, &mut parcels);
            self.note(server, sent.as_ref().err());
            let Err(error) = sent else { return Answer::Delivered.into() };
            let reason = match error.kind() {
                ErrorKind::TimedOut => Cause::TIMEOUT,
                ErrorKind::PermissionDenied => "unauthorized",
                _ => "connection",
            };
            cause = Cause::new(reason, format!("{}: {error}", self.shared.servers[server].address));
            tried.push(server);
        }
        let again = Verdict::Retry(cause);
        let verdict = |is_taken| if is_taken { &Verdict::Delivered } else { &again };
        Answer::of_runs(parcels.iter().map(|(frame, is_taken)| (verdict(*is_taken), frame.records)))
            .into()
    }
}
