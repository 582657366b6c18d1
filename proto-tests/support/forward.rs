//! A Forward sender, written from the protocol's specification.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA512, digest};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::{Value, json};
use socket2::Socket;

use super::msgpack::{Packed, array, bin, pack, str};
use super::net::Stream;
use super::records::{NANOS, SECONDS};
use super::wait::{DEADLINE, wait_until};

pub fn event_time(seconds: u32, nanos: u32) -> Packed {
    [&[0xd7, 0], &seconds.to_be_bytes()[..], &nanos.to_be_bytes()].concat()
}

pub fn usual_time() -> Packed {
    event_time(SECONDS, NANOS)
}

pub fn entry(time: Packed, record: &Value) -> Packed {
    array(&[time, pack(record)])
}

pub fn entries(records: &[Value]) -> Vec<Packed> {
    records.iter().map(|record| entry(usual_time(), record)).collect()
}

/// A frame in Message mode that asks for no ack.
pub fn message(tag: &str, record: &Value) -> Packed {
    array(&[str(tag), usual_time(), pack(record)])
}

/// A frame that asks for an ack.
pub struct Frame {
    pub bytes: Packed,
    pub chunk: String,
}

impl Frame {
    /// Forward mode, with a chunk id of its own.
    pub fn new(tag: &str, records: &[Value]) -> Self {
        Self::of_entries(tag, &entries(records))
    }

    pub fn of_entries(tag: &str, entries: &[Packed]) -> Self {
        Self::of_parts(tag, &[array(entries)], json!({}))
    }

    /// `parts` stand between the tag and the options, to which a chunk id is added last if they
    /// have none.
    pub fn of_parts(tag: &str, parts: &[Packed], mut options: Value) -> Self {
        if options.get("chunk").is_none() {
            options["chunk"] = format!("{:032x}", fastrand::u128(..)).into();
        }
        let bytes = array(&[&[str(tag)], parts, &[pack(&options)]].concat());
        Self { bytes, chunk: options["chunk"].as_str().unwrap().to_owned() }
    }
}

/// What a sender knows for the handshake.
#[derive(Debug, Clone, Copy)]
pub struct Login {
    pub key: &'static str,
    pub user: &'static str,
    pub password: &'static str,
}

impl Login {
    pub const fn with_key(key: &'static str) -> Self {
        Self { key, user: "", password: "" }
    }
}

pub struct Sender(Box<dyn Stream>);

impl Sender {
    /// To `HOST:PORT` or `unix:PATH`.
    pub fn connect(address: &str) -> Self {
        Self(Box::new(open(address).unwrap()))
    }

    pub fn try_connect(address: &str) -> Option<Self> {
        Some(Self(Box::new(open(address).ok()?)))
    }

    pub fn connect_tls(address: &str, tls: Arc<ClientConfig>) -> Self {
        let connection = ClientConnection::new(tls, "localhost".try_into().unwrap()).unwrap();
        Self(Box::new(StreamOwned::new(connection, open(address).unwrap())))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.try_write(bytes).unwrap();
    }

    fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).and_then(|()| self.0.flush())
    }

    pub fn read_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The server's next message, or `None` if it ends the connection.
    #[track_caller]
    pub fn read(&mut self) -> Option<rmpv::Value> {
        match rmpv::decode::read_value(&mut self.0) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the server is silent"),
            read => read.ok(),
        }
    }

    /// Whether the frame is acked before the connection ends. Any other answer fails the test.
    #[track_caller]
    pub fn offer(&mut self, frame: &Frame) -> bool {
        let _ = self.try_write(&frame.bytes);
        let Some(answer) = self.read() else { return false };
        assert_eq!(answer, ack(&frame.chunk));
        true
    }

    #[track_caller]
    pub fn send(&mut self, frame: &Frame) {
        assert!(self.offer(frame), "the connection ended without an ack");
    }

    /// Gives the server's host name, or its reason to refuse.
    pub fn shake_hands(&mut self, login: Login) -> Result<String, String> {
        self.shake_hands_salted(login, b"sixteen byte sal", |salt| bin(salt))
    }

    pub fn shake_hands_salted(
        &mut self,
        Login { key, user, password }: Login,
        salt: &[u8],
        encode_salt: fn(&[u8]) -> Packed,
    ) -> Result<String, String> {
        let helo = self.read().expect("a HELO");
        assert_eq!(helo[0].as_str(), Some("HELO"));
        let (nonce, auth) =
            (helo[1]["nonce"].as_slice().unwrap(), helo[1]["auth"].as_slice().unwrap());
        let proof = |host: &str| sha512(&[salt, host.as_bytes(), nonce, key.as_bytes()]);
        self.write(&array(&[
            str("PING"),
            str("sender.test"),
            encode_salt(salt),
            str(proof("sender.test")),
            str(user),
            str(sha512(&[auth, user.as_bytes(), password.as_bytes()])),
        ]));
        let pong = self.read().expect("a PONG");
        let text = |index: usize| pong[index].as_str().unwrap().to_owned();
        assert_eq!(text(0), "PONG");
        if pong[1].as_bool().unwrap() {
            assert_eq!((text(2), text(4)), (String::new(), proof(&text(3))));
            Ok(text(3))
        } else {
            assert_eq!([text(3), text(4)], ["", ""], "a refusal must not show a digest of the key");
            Err(text(2))
        }
    }
}

pub fn ack(chunk: &str) -> rmpv::Value {
    rmpv::Value::Map(vec![("ack".into(), chunk.into())])
}

/// Sends the frame on a new connection until it is acked, as an agent does.
pub fn send_until_acked(address: &str, frame: &Frame) {
    wait_until("an ack", || {
        open(address).is_ok_and(|socket| Sender(Box::new(socket)).offer(frame))
    });
}

fn open(address: &str) -> io::Result<Socket> {
    let socket = match address.strip_prefix("unix:") {
        Some(path) => Socket::from(OwnedFd::from(UnixStream::connect(path)?)),
        None => {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            Socket::from(stream)
        }
    };
    socket.set_read_timeout(Some(DEADLINE))?;
    socket.set_write_timeout(Some(DEADLINE))?;
    Ok(socket)
}

fn sha512(parts: &[&[u8]]) -> String {
    hex::encode(digest(&SHA512, &parts.concat()))
}
