//! A small Forward client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::Result;
use crate::codec::forward::handshake::{self, Helo};
use crate::codec::{forward, json};
use crate::event::msgpack::{self, Scan, Value, write};
use crate::event::{Tag, Time};
use crate::net::{self, Address};

const FRAME_BYTES: usize = 1 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The server holds an ack back for as long as its buffer is full.
const ANSWER_TIME: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Arguments {
    /// The tag of the records
    #[arg(value_parser = |text: &str| Tag::new(text))]
    tag: Tag,
    /// HOST:PORT or unix:/PATH
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:24224")]
    to: Address,
    /// The input's shared key, if it has one
    #[arg(long, value_name = "KEY", env = "LOGWEIR_SHARED_KEY", hide_env_values = true)]
    shared_key: Option<String>,
    /// The user, if the input has users
    #[arg(long, requires_all = ["shared_key", "password"])]
    username: Option<String>,
    /// The user's password
    #[arg(long, env = "LOGWEIR_PASSWORD", hide_env_values = true)]
    password: Option<String>,
}

/// A line that is not a JSON object is named and skipped; the others are sent.
pub fn send(arguments: &Arguments) -> Result {
    let at_server = |error: io::Error| format!("{}: {error}", arguments.to);
    let mut client = Client::connect(arguments).map_err(at_server)?;
    let mut input = BufReader::with_capacity(FRAME_BYTES, io::stdin().lock());
    let (mut line, mut entries, mut count, mut bad_lines) = (Vec::new(), Vec::new(), 0, 0);
    for number in 1.. {
        line.clear();
        let at_end = input.read_until(b'\n', &mut line)? == 0;
        match add_entry(&line, &mut entries) {
            Ok(added) => count += usize::from(added),
            Err(cause) => {
                eprintln!("line {number}: {cause}");
                bad_lines += 1;
            }
        }
        // What a slow writer has said so far does not wait for more.
        if count > 0 && (entries.len() >= FRAME_BYTES || !input.buffer().contains(&b'\n')) {
            client
                .send(&arguments.tag, std::mem::take(&mut count), &std::mem::take(&mut entries))
                .map_err(at_server)?;
        }
        if at_end {
            break;
        }
    }
    if bad_lines == 0 {
        Ok(())
    } else {
        Err(format!("{bad_lines} of the lines could not be sent").into())
    }
}

/// False for a blank line.
fn add_entry(line: &[u8], entries: &mut Vec<u8>) -> std::result::Result<bool, String> {
    let line =
        str::from_utf8(line).map_err(|_| "not UTF-8 text")?.trim_start_matches('\u{feff}').trim();
    if line.is_empty() {
        return Ok(false);
    }
    let mut body = Vec::with_capacity(line.len());
    json::to_msgpack(line, &mut body)
        .map_err(|error| format!("not JSON (column {})", error.column()))?;
    if !msgpack::check(&body)
        .map_err(|_| format!("nested deeper than {} levels", msgpack::MAX_DEPTH))?
        .is_map()
    {
        return Err("not a JSON object".to_owned());
    }
    write::array(entries, 2);
    forward::write_event_time(entries, Time::now());
    entries.extend_from_slice(&body);
    Ok(true)
}

struct Client(socket2::Socket);

impl Client {
    fn connect(arguments: &Arguments) -> io::Result<Self> {
        let socket: socket2::Socket = match &arguments.to {
            Address::Tcp(address) => TcpStream::connect(address)?.into(),
            Address::Unix(path) => net::connect_unix(path)?.into(),
        };
        socket.set_read_timeout(Some(if arguments.shared_key.is_some() {
            HANDSHAKE_TIME
        } else {
            ANSWER_TIME
        }))?;
        let mut client = Self(socket);
        if let Some(key) = &arguments.shared_key {
            let helo = Helo::read(Value::trusted(&client.receive()?))
                .ok_or(io::Error::other("the server did not start the handshake"))?;
            let salt = handshake::random_salt();
            let user = arguments.username.as_deref().zip(arguments.password.as_deref());
            client.0.write_all(&helo.ping(&net::host_name(), &salt, key, user))?;
            helo.check_pong(Value::trusted(&client.receive()?), &salt, key)
                .map_err(io::Error::other)?;
            client.0.set_read_timeout(Some(ANSWER_TIME))?;
        }
        Ok(client)
    }

    fn send(&mut self, tag: &Tag, count: usize, entries: &[u8]) -> io::Result<()> {
        let chunk = hex::encode(handshake::random_salt());
        let mut frame = Vec::with_capacity(entries.len() + tag.len() + 64);
        write::array(&mut frame, 3);
        write::str(&mut frame, tag.as_bytes());
        write::array(&mut frame, count);
        frame.extend_from_slice(entries);
        write::map(&mut frame, 1);
        write::str(&mut frame, "chunk");
        write::str(&mut frame, &chunk);
        let written = self.0.write_all(&frame);
        let answer = self.receive().map_err(|error| written.err().unwrap_or(error))?;
        let answer = Value::trusted(&answer);
        if Helo::read(answer).is_some() {
            return Err(io::Error::other("the server wants a shared key; set LOGWEIR_SHARED_KEY"));
        }
        let acked = answer.get(b"ack").and_then(|id| id.token().bytes()) == Some(chunk.as_bytes());
        if acked { Ok(()) } else { Err(io::Error::other("the answer is not an ack")) }
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let (mut message, mut scan) = (Vec::new(), Scan::at(0));
        while let Some(needed) = scan
            .needs(&message, 8 << 10)
            .map_err(|_| io::Error::other("the answer is not the Forward protocol"))?
        {
            let start = message.len();
            message.resize(needed, 0);
            self.0.read_exact(&mut message[start..]).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other(
                    "the server closed the connection without an ack; its log says why",
                ),
                io::ErrorKind::WouldBlock => io::Error::other("the server did not answer in time"),
                _ => error,
            })?;
        }
        Ok(message)
    }
}
