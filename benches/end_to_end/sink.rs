//! A `_bulk` endpoint that ticks off each record by its sequence number and stores nothing but a
//! sample of the documents, which are checked once the clock has stopped.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, mem, thread};

use memchr::memmem::Finder;

use crate::{Result, http};

/// A prime, so that the sample meets every pod and every position in a frame.
const SAMPLE_EVERY: u64 = 61;

/// One item of a reply as OpenSearch words it, and as `filter_path` shortens it.
const FULL_ITEM: &str = r#"{"create":{"_index":"logs-2025.06.15","_id":"q3vRdJcBx0mZ8aTfK1Lw","_version":1,"result":"created","_shards":{"total":2,"successful":1,"failed":0},"_seq_no":104729,"_primary_term":1,"status":201}},"#;
const FILTERED_ITEM: &str = r#"{"create":{"status":201}},"#;

/// What has arrived so far.
#[derive(Default)]
pub struct Tally {
    /// One bit for each sequence number.
    seen: Vec<u64>,
    pub distinct: u64,
    pub duplicates: u64,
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
    shared: Arc<Shared>,
}

struct Shared {
    records: u64,
    seq_marker: Finder<'static>,
    tally: Mutex<Tally>,
    stopping: AtomicBool,
}

impl Sink {
    pub fn start(records: u64, seq_marker: &'static str) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared {
            records,
            seq_marker: Finder::new(seq_marker),
            tally: Mutex::new(Tally {
                seen: vec![0; records.div_ceil(64) as usize],
                ..Tally::default()
            }),
            stopping: AtomicBool::new(false),
        });
        let acceptor = Arc::clone(&shared);
        thread::spawn(move || acceptor.accept(&listener));
        Ok(Self { address, shared })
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
            if !(line.starts_with("POST ") && line.contains("/_bulk")) {
                return Err(format!("not a bulk request: {line}").into());
            }
            let reply = reply(self.count(&body)?, line.contains("filter_path="));
            // A client may leave once it has read that there were no errors.
            if stream.get_mut().write_all(reply.as_bytes()).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Ticks off the documents of one bulk, and tells how many it had.
    fn count(&self, mut body: &[u8]) -> Result<usize> {
        let (mut seqs, mut samples) = (Vec::new(), Vec::new());
        while !body.is_empty() {
            let (action, document) = (next_line(&mut body)?, next_line(&mut body)?);
            let seq = self.seq(document).ok_or_else(|| {
                let document = String::from_utf8_lossy(document);
                format!("a document without a sequence number of this run: {document}")
            })?;
            seqs.push(seq);
            if seq.is_multiple_of(SAMPLE_EVERY) {
                samples.push(Sample { seq, action: action.to_vec(), document: document.to_vec() });
            }
        }
        let mut tally = self.tally();
        tally.samples.append(&mut samples);
        seqs.iter().for_each(|&seq| tally.tick(seq));
        Ok(seqs.len())
    }

    fn seq(&self, document: &[u8]) -> Option<u64> {
        let rest = &document[self.seq_marker.find(document)? + self.seq_marker.needle().len()..];
        let digits = &rest[..rest.iter().position(|byte| !byte.is_ascii_digit())?];
        let seq = str::from_utf8(digits).ok()?.parse().ok()?;
        (seq < self.records).then_some(seq)
    }
}

fn next_line<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end = memchr::memchr(b'\n', body).ok_or("a bulk that ends in the middle of an item")?;
    let line = &body[..end];
    *body = &body[end + 1..];
    Ok(line)
}

fn reply(documents: usize, filtered: bool) -> String {
    let (start, item) = if filtered {
        (r#"{"errors":false,"items":["#, FILTERED_ITEM)
    } else {
        (r#"{"took":12,"errors":false,"items":["#, FULL_ITEM)
    };
    let items = item.repeat(documents);
    let items = items.trim_end_matches(',');
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json; charset=UTF-8\r\n\
         content-length: {}\r\n\r\n{start}{items}]}}",
        start.len() + items.len() + "]}".len()
    )
}
