//! The destination of a run. It ticks off each record by its sequence number and stores nothing but
//! a sample of the documents, which are checked once the clock has stopped.

mod distant;
mod forward;
mod web;

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, mem, thread};

use memchr::memmem::Finder;
use socket2::{Domain, Socket, Type};

use self::distant::Distant;
pub use self::web::Refusal;
use crate::Result;
use crate::output::{Destination, Output};
use crate::server::POLL;
use crate::workload::Workload;

/// A prime, so that the sample meets every pod and every position in a frame.
const SAMPLE_EVERY: u64 = 61;
/// The sample is thinned by how often a run has this many records, to bound its memory.
const SAMPLED_RECORDS: u64 = 2_000_000;
const ACCEPT_QUEUE: i32 = 1024;
const READ_SIZE: usize = 64 << 10;

/// What has arrived so far.
#[derive(Default)]
pub struct Tally {
    /// One bit for each sequence number.
    seen: Vec<u64>,
    /// The run's sequence numbers are those below this.
    pub expected: u64,
    pub distinct: u64,
    pub duplicates: u64,
    /// Documents that were refused, each time that they were.
    pub refused: u64,
    pub samples: Vec<Sample>,
    /// The first request that was not a well-formed batch of this run's records.
    pub fault: Option<String>,
}

pub struct Sample {
    pub seq: u64,
    /// What the destination is told beside the document.
    pub action: Vec<u8>,
    pub document: Vec<u8>,
}

impl Tally {
    pub fn is_complete(&self) -> bool {
        self.distinct == self.expected
    }

    pub fn has_all(&self, mut seqs: Range<u64>) -> bool {
        seqs.all(|seq| self.seen[(seq / 64) as usize] & 1 << (seq % 64) != 0)
    }

    fn tick(&mut self, seq: u64) {
        let (word, bit) = (&mut self.seen[(seq / 64) as usize], 1 << (seq % 64));
        if *word & bit == 0 {
            self.distinct += 1;
        } else {
            self.duplicates += 1;
        }
        *word |= bit;
    }
}

pub struct Sink {
    pub address: SocketAddr,
    socket: Socket,
    shared: Arc<Shared>,
    follower: Option<JoinHandle<()>>,
}

struct Shared {
    output: Output,
    distance: Option<Duration>,
    seq_marker: Finder<'static>,
    refusal: Mutex<Option<Refusal>>,
    tally: Mutex<Tally>,
    stopping: AtomicBool,
}

impl Sink {
    /// Holds an address, which refuses connections until [`Self::open`].
    pub fn closed(workload: &Workload, distance: Option<Duration>) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = socket.local_addr()?.as_socket().ok_or("the sink has no address")?;
        let shared = Arc::new(Shared {
            output: workload.output,
            distance,
            seq_marker: Finder::new(workload.input.protocol.seq_marker()),
            refusal: Mutex::default(),
            tally: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        Ok(Self { address, socket, shared, follower: None })
    }

    pub fn open(&self, expected: u64) -> io::Result<()> {
        let seen = vec![0; expected.div_ceil(64) as usize];
        *self.tally() = Tally { seen, expected, ..Tally::default() };
        self.socket.listen(ACCEPT_QUEUE)?;
        let (listener, acceptor) = (self.socket.try_clone()?.into(), Arc::clone(&self.shared));
        thread::spawn(move || acceptor.accept(&listener));
        Ok(())
    }

    /// Takes the lines of a pipe, or of a file that grows, until [`Self::finish`].
    pub fn follow(&mut self, source: impl Read + Send + 'static) {
        let shared = Arc::clone(&self.shared);
        let follow = move || shared.follow(source).unwrap_or_else(|error| shared.fail(&*error));
        self.follower = Some(thread::spawn(follow));
    }

    /// Reads the last lines of a server that has ended.
    pub fn finish(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        if let Some(follower) = self.follower.take() {
            follower.join().expect("the follower does not panic");
        }
    }

    pub fn set_refusal(&self, refusal: Option<Refusal>) {
        *self.shared.refusal() = refusal;
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.shared.tally()
    }

    pub fn take_samples(&self) -> Vec<Sample> {
        mem::take(&mut self.tally().samples)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no thread panics with the tally")
    }

    fn refusal(&self) -> MutexGuard<'_, Option<Refusal>> {
        self.refusal.lock().expect("no thread panics with the refusal")
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming() {
            if self.stopping.load(Ordering::SeqCst) {
                return;
            }
            let stream = match stream {
                Ok(stream) => stream,
                Err(error) => return self.fail(&error),
            };
            let shared = Arc::clone(&self);
            thread::spawn(move || shared.serve(stream).map_err(|error| shared.fail(&*error)));
        }
    }

    fn fail(&self, error: &dyn std::error::Error) {
        self.tally().fault.get_or_insert_with(|| error.to_string());
    }

    fn serve(&self, socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let stream = match self.distance {
            Some(distance) => self.output.transport.accept(Distant::new(socket, distance)?),
            None => self.output.transport.accept(socket),
        };
        let stream = BufReader::with_capacity(READ_SIZE, stream?);
        match self.output.destination {
            Destination::Forward => forward::serve(self, stream),
            _ => web::serve(self, stream),
        }
    }

    fn follow(&self, source: impl Read) -> Result<()> {
        let (mut source, mut line) = (BufReader::with_capacity(READ_SIZE, source), Vec::new());
        loop {
            let is_last_read = self.stopping.load(Ordering::SeqCst);
            source.read_until(b'\n', &mut line)?;
            if line.ends_with(b"\n") {
                let mut arrivals = self.arrivals();
                arrivals.add_document(&[], &line)?;
                self.tick(arrivals);
                line.clear();
            } else if is_last_read {
                return line.is_empty().then_some(()).ok_or_else(|| "a torn last line".into());
            } else {
                thread::sleep(POLL);
            }
        }
    }

    fn arrivals(&self) -> Arrivals<'_> {
        let (seq_marker, expected) = (&self.seq_marker, self.tally().expected);
        Arrivals { seq_marker, expected, seqs: Vec::new(), samples: Vec::new(), refused: 0 }
    }

    fn tick(&self, mut arrivals: Arrivals) {
        let mut tally = self.tally();
        tally.samples.append(&mut arrivals.samples);
        arrivals.seqs.iter().for_each(|&seq| tally.tick(seq));
        tally.refused += arrivals.refused;
    }
}

/// The records of one request, gathered while the tally is free for others.
struct Arrivals<'s> {
    seq_marker: &'s Finder<'static>,
    expected: u64,
    seqs: Vec<u64>,
    samples: Vec<Sample>,
    refused: u64,
}

impl Arrivals<'_> {
    fn add(
        &mut self,
        seq: Option<u64>,
        record: &[u8],
        sample: impl FnOnce(u64) -> Result<Sample>,
    ) -> Result<()> {
        let seq = seq.filter(|&seq| seq < self.expected).ok_or_else(|| {
            let record = String::from_utf8_lossy(record);
            format!("a record without a sequence number of this run: {record}")
        })?;
        self.seqs.push(seq);
        if seq.is_multiple_of(SAMPLE_EVERY * self.expected.div_ceil(SAMPLED_RECORDS)) {
            self.samples.push(sample(seq)?);
        }
        Ok(())
    }

    fn add_document(&mut self, action: &[u8], document: &[u8]) -> Result<()> {
        let sample = |seq| Ok(Sample { seq, action: action.to_vec(), document: document.to_vec() });
        self.add(self.seq_of(document), document, sample)
    }

    fn seq_of(&self, document: &[u8]) -> Option<u64> {
        let rest = &document[self.seq_marker.find(document)? + self.seq_marker.needle().len()..];
        let digits = &rest[..rest.iter().position(|byte| !byte.is_ascii_digit())?];
        str::from_utf8(digits).ok()?.parse().ok()
    }
}
