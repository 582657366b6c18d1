//! Just enough blocking HTTP/1.1 for the sink, the OTLP sender and the probes.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::Result;
use crate::transport::Transport;

/// Bounds every wait of a client, so that a hung server cannot hang the benchmark.
const IO_TIMEOUT: Duration = Duration::from_secs(60);

/// The head of a request or a reply.
pub struct Head {
    pub first_line: String,
    pub closes: bool,
}

impl Head {
    pub fn status(&self) -> Option<u16> {
        self.first_line.split(' ').nth(1)?.parse().ok()
    }
}

pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, IO_TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(IO_TIMEOUT))?;
    stream.set_write_timeout(Some(IO_TIMEOUT))?;
    Ok(stream)
}

/// A whole request.
pub fn post(path: &str, content_type: &str, body: Vec<u8>, transport: Transport) -> Vec<u8> {
    let encoding = if transport == Transport::Gzip { "Content-Encoding: gzip\r\n" } else { "" };
    let body = transport.pack(body);
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\n{encoding}\
         Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}

/// The body of a 200 reply.
pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    let mut stream = connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut body = Vec::new();
    match read(&mut BufReader::new(stream), &mut body)? {
        Some(head) if head.status() == Some(200) => Ok(String::from_utf8(body)?),
        Some(head) => Err(format!("{path} answered {}", head.first_line).into()),
        None => Err(format!("{path} did not answer").into()),
    }
}

/// Reads one message, with its body into `body`. Gives `None` if the peer left before it.
pub fn read(stream: &mut impl BufRead, body: &mut Vec<u8>) -> Result<Option<Head>> {
    match stream.fill_buf() {
        Ok([]) => return Ok(None),
        // The second is a TLS peer that leaves without a word.
        Err(error) if matches!(error.kind(), ConnectionReset | UnexpectedEof) => return Ok(None),
        other => other?,
    };
    let first_line = read_line(stream)?;
    let (mut length, mut chunked, mut closes) = (0, false, false);
    while let Some((name, value)) = read_line(stream)?.to_ascii_lowercase().split_once(':') {
        match (name, value.trim()) {
            ("content-length", value) => length = value.parse()?,
            ("transfer-encoding", "chunked") => chunked = true,
            ("connection", "close") => closes = true,
            _ => {}
        }
    }

    body.clear();
    append(stream, length, body)?;
    while chunked {
        let length = u64::from_str_radix(&read_line(stream)?, 16)?;
        append(stream, length, body)?;
        read_line(stream)?;
        chunked = length > 0;
    }
    Ok(Some(Head { first_line, closes }))
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if stream.read_line(&mut line)? == 0 {
        return Err(UnexpectedEof.into());
    }
    line.truncate(line.trim_end().len());
    Ok(line)
}

fn append(stream: &mut impl Read, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    if stream.take(length).read_to_end(body)? as u64 != length {
        return Err(UnexpectedEof.into());
    }
    Ok(())
}
