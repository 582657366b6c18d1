//! An endpoint for `_bulk` and for JSON lines. It ticks off each record by its sequence number and
//! stores nothing but a sample of the documents, which are checked once the clock has stopped.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, mem, thread};

use memchr::memmem::Finder;
use socket2::{Domain, Socket, Type};

use crate::{Result, http};

/// A prime, so that the sample meets every pod and every position in a frame.
const SAMPLE_EVERY: u64 = 61;
/// The sample is thinned by how often a run has this many records, to bound its memory.
const SAMPLED_RECORDS: u64 = 2_000_000;
const ACCEPT_QUEUE: i32 = 1024;
const GZIP_START: &[u8] = &[0x1f, 0x8b];

/// One item of a reply as OpenSearch words it, and as `filter_path` shortens it.
const FULL_ITEM: &str = r#"{"create":{"_index":"logs-2025.06.15","_id":"q3vRdJcBx0mZ8aTfK1Lw","_version":1,"result":"created","_shards":{"total":2,"successful":1,"failed":0},"_seq_no":104729,"_primary_term":1,"status":201}},"#;
const FILTERED_ITEM: &str = r#"{"create":{"_id":"q3vRdJcBx0mZ8aTfK1Lw7A","status":201}},"#;

/// An index that refuses each of its documents.
#[derive(Clone)]
pub struct Refusal {
    /// The index's name in quotes.
    index: Finder<'static>,
    item: String,
}

impl Refusal {
    pub fn new(index: &str, status: u16, error: &str) -> Self {
        Self {
            index: Finder::new(&format!("\"{index}\"")).into_owned(),
            item: format!(r#"{{"create":{{"status":{status},"error":{{"type":"{error}"}}}}}},"#),
        }
    }
}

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
    /// The first request that was not a well-formed bulk of this run's records.
    pub fault: Option<String>,
}

pub struct Sample {
    pub seq: u64,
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
}

struct Shared {
    seq_marker: Finder<'static>,
    refusal: Mutex<Option<Refusal>>,
    tally: Mutex<Tally>,
    stopping: AtomicBool,
}

impl Sink {
    /// Holds an address, which refuses connections until [`Self::open`].
    pub fn closed(seq_marker: &'static str) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = socket.local_addr()?.as_socket().ok_or("the sink has no address")?;
        let shared = Arc::new(Shared {
            seq_marker: Finder::new(seq_marker),
            refusal: Mutex::default(),
            tally: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        Ok(Self { address, socket, shared })
    }

    pub fn open(&self, expected: u64) -> io::Result<()> {
        let seen = vec![0; expected.div_ceil(64) as usize];
        *self.tally() = Tally { seen, expected, ..Tally::default() };
        self.socket.listen(ACCEPT_QUEUE)?;
        let (listener, acceptor) = (self.socket.try_clone()?.into(), Arc::clone(&self.shared));
        thread::spawn(move || acceptor.accept(&listener));
        Ok(())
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

    fn serve(&self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        let mut body = Vec::new();
        while let Some(request) = http::read(&mut stream, &mut body)? {
            let line = request.first_line;
            // Fluentd's client asks for the version before its first bulk.
            if line.starts_with("GET / ") {
                let version = r#"{"version":{"distribution":"opensearch","number":"2.19.0"}}"#;
                write!(stream.get_mut(), "{}{version}", head(version.len()))?;
                continue;
            }
            if line.starts_with("POST /lines ") {
                if body.starts_with(GZIP_START) {
                    let packed = mem::take(&mut body);
                    io::copy(&mut flate2::bufread::GzDecoder::new(&packed[..]), &mut body)?;
                }
                self.count(&body, false, None)?;
                stream.get_mut().write_all(head(0).as_bytes())?;
                continue;
            }
            if !(line.starts_with("POST ") && line.contains("/_bulk")) {
                return Err(format!("not a bulk request: {line}").into());
            }
            let refusal = self.refusal().clone();
            let reply =
                reply(&self.count(&body, true, refusal.as_ref())?, line.contains("filter_path="));
            // A client may leave once it has read that there were no errors.
            if stream.get_mut().write_all(reply.as_bytes()).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Ticks off the documents of one bulk, and tells for each what refused it.
    fn count<'r>(
        &self,
        mut body: &[u8],
        has_actions: bool,
        refusal: Option<&'r Refusal>,
    ) -> Result<Vec<Option<&'r Refusal>>> {
        let expected = self.tally().expected;
        let sample_every = SAMPLE_EVERY * expected.div_ceil(SAMPLED_RECORDS);
        let (mut outcomes, mut seqs, mut samples) = (Vec::new(), Vec::new(), Vec::new());
        while !body.is_empty() {
            let action = if has_actions { next_line(&mut body)? } else { &[] };
            let document = next_line(&mut body)?;
            let refusal = refusal.filter(|refusal| refusal.index.find(action).is_some());
            outcomes.push(refusal);
            if refusal.is_some() {
                continue;
            }
            let seq = self.seq(document).filter(|&seq| seq < expected).ok_or_else(|| {
                let document = String::from_utf8_lossy(document);
                format!("a document without a sequence number of this run: {document}")
            })?;
            seqs.push(seq);
            if seq.is_multiple_of(sample_every) {
                samples.push(Sample { seq, action: action.to_vec(), document: document.to_vec() });
            }
        }
        let mut tally = self.tally();
        tally.samples.append(&mut samples);
        seqs.iter().for_each(|&seq| tally.tick(seq));
        tally.refused += (outcomes.len() - seqs.len()) as u64;
        Ok(outcomes)
    }

    fn seq(&self, document: &[u8]) -> Option<u64> {
        let rest = &document[self.seq_marker.find(document)? + self.seq_marker.needle().len()..];
        let digits = &rest[..rest.iter().position(|byte| !byte.is_ascii_digit())?];
        str::from_utf8(digits).ok()?.parse().ok()
    }
}

fn next_line<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end = memchr::memchr(b'\n', body).ok_or("a bulk that ends in the middle of an item")?;
    let line = &body[..end];
    *body = &body[end + 1..];
    Ok(line)
}

fn reply(outcomes: &[Option<&Refusal>], filtered: bool) -> String {
    let (took, created) = if filtered { ("", FILTERED_ITEM) } else { (r#""took":12,"#, FULL_ITEM) };
    let errors = outcomes.iter().any(Option::is_some);
    let start = format!(r#"{{{took}"errors":{errors},"items":["#);
    let items: String =
        outcomes.iter().map(|refusal| refusal.map_or(created, |refusal| &refusal.item)).collect();
    let items = items.trim_end_matches(',');
    format!("{}{start}{items}]}}", head(start.len() + items.len() + "]}".len()))
}

fn head(length: usize) -> String {
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json; charset=UTF-8\r\n\
         content-length: {length}\r\n\r\n"
    )
}
