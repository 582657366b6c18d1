//! Sends lines of JSON with the `forward` output's client.

use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use super::Result;
use crate::codec::forward::handshake;
use crate::codec::{forward, json};
use crate::event::msgpack::{self, write};
use crate::event::{Tag, Time};
use crate::net::{self, Address};
use crate::output::Compress;
use crate::output::forward::{Connection, Dial, Frame, KeyWanted, Login, Timeouts};

const FRAME_BYTES: usize = 1 << 20;
/// The server holds an ack back for as long as its buffer is full.
const ANSWER_TIME: Duration = Duration::from_secs(120);
const TIMEOUTS: Timeouts =
    Timeouts { connect: Duration::from_secs(10), send: ANSWER_TIME, ack: ANSWER_TIME };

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
    let mut connection = connect(arguments).map_err(at_server)?;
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
            let (count, entries) = (std::mem::take(&mut count), std::mem::take(&mut entries));
            deliver(&mut connection, &arguments.tag, count, entries).map_err(at_server)?;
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

fn connect(arguments: &Arguments) -> io::Result<Connection> {
    let host_name = &net::host_name();
    let user = arguments.username.as_deref().zip(arguments.password.as_deref());
    let login =
        arguments.shared_key.as_ref().map(|shared_key| Login { host_name, shared_key, user });
    Dial { address: &arguments.to, shuffles: false, tls: None, login, timeouts: TIMEOUTS }.connect()
}

fn deliver(to: &mut Connection, tag: &Tag, count: usize, entries: Vec<u8>) -> io::Result<()> {
    let frame = Frame::new(tag, count, entries, Compress::None, Some(handshake::random_salt()));
    match to.send(&frame.bytes).and_then(|()| to.next_ack()) {
        Ok(id) if frame.chunk.is_some_and(|chunk| chunk.as_bytes() == id) => Ok(()),
        Ok(_) => Err(io::Error::other("the ack is for another chunk")),
        Err(error) if error.get_ref().is_some_and(|cause| cause.is::<KeyWanted>()) => {
            Err(io::Error::other(format!("{error}; set LOGWEIR_SHARED_KEY")))
        }
        Err(error) => Err(error),
    }
}
