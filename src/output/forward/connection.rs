//! A blocking connection to one Forward server: TLS, the handshake, frames and their acks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::Socket;

use crate::codec::forward::handshake::{self, Helo};
use crate::event::msgpack::{Scan, Value};
use crate::net::{self, Address};

const MAX_ANSWER_BYTES: usize = 8 << 10;
/// How long a server may take to close after us. What it has not read by then, its system holds.
const CLOSE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For each address of a name, and for each step of the handshakes.
    pub connect: Duration,
    pub send: Duration,
    pub ack: Duration,
}

pub struct Login<'l> {
    pub host_name: &'l str,
    pub shared_key: &'l str,
    pub user: Option<(&'l str, &'l str)>,
}

pub struct Dial<'d> {
    pub address: &'d Address,
    /// Tries the addresses of a name in a random order.
    pub shuffles: bool,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    pub login: Option<Login<'d>>,
    pub timeouts: Timeouts,
}

/// The server began a handshake that the client was not set up for.
#[derive(Debug, thiserror::Error)]
#[error("the server wants a shared key")]
pub struct KeyWanted;

pub struct Connection {
    socket: Socket,
    tls: Option<ClientConnection>,
    pub opened: Instant,
}

impl Dial<'_> {
    pub fn connect(self) -> io::Result<Connection> {
        let socket = self.socket()?;
        socket.set_read_timeout(Some(self.timeouts.connect))?;
        socket.set_write_timeout(Some(self.timeouts.send))?;
        let tls = self.tls.map(|(config, name)| ClientConnection::new(config, name));
        let tls = tls.transpose().map_err(io::Error::other)?;
        let mut connection = Connection { socket, tls, opened: Instant::now() };
        if let Some(tls) = &mut connection.tls {
            tls.complete_io(&mut connection.socket)
                .map_err(|error| explain(error, "during TLS"))?;
        }
        if let Some(login) = &self.login {
            connection.shake_hands(login)?;
        }
        connection.socket.set_read_timeout(Some(self.timeouts.ack))?;
        Ok(connection)
    }

    fn socket(&self) -> io::Result<Socket> {
        let mut addresses: Vec<_> = match self.address {
            Address::Tcp(name) => name.to_socket_addrs()?.collect(),
            Address::Unix(path) => return Ok(net::connect_unix(path)?.into()),
        };
        if self.shuffles {
            fastrand::shuffle(&mut addresses);
        }
        let mut failure = io::Error::other("the name has no address");
        for address in addresses {
            match TcpStream::connect_timeout(&address, self.timeouts.connect) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream.into()),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

impl Connection {
    fn shake_hands(&mut self, login: &Login<'_>) -> io::Result<()> {
        const WHEN: &str = "during the handshake";
        let helo = Helo::read(Value::trusted(&self.receive(WHEN)?))
            .ok_or(io::Error::other("the server did not start the handshake"))?;
        let salt = handshake::random_salt();
        self.send(&helo.ping(login.host_name, &salt, login.shared_key, login.user))?;
        helo.check_pong(Value::trusted(&self.receive(WHEN)?), &salt, login.shared_key)
            .map_err(|cause| io::Error::new(ErrorKind::PermissionDenied, cause))
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let sent = match &mut self.tls {
            Some(tls) => {
                let mut stream = rustls::Stream::new(tls, &mut self.socket);
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
            None => self.socket.write_all(bytes),
        };
        // A server that hung up may have said why.
        sent.map_err(|error| match self.complaint() {
            Some(complaint) if complaint.kind() != ErrorKind::Other => complaint,
            _ => explain(error, "while reading"),
        })
    }

    /// Gives the chunk id of the next ack.
    pub fn next_ack(&mut self) -> io::Result<Vec<u8>> {
        let answer = self.receive("without an ack")?;
        let id = Value::trusted(&answer).get(b"ack").and_then(|id| id.token().bytes());
        id.map(Vec::from).ok_or_else(|| unexpected(&answer))
    }

    /// Whether nothing has come from the server, not even the end. What is written to a connection
    /// that the server has closed is lost without an error.
    pub fn is_quiet(&mut self) -> bool {
        self.without_waiting(|it| it.read(&mut [0]))
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Ends our side, and waits for the server's end. Without acks, that is the only sign that it
    /// has read everything.
    pub fn close(mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            self.send(&[])?;
        }
        self.socket.shutdown(Shutdown::Write)?;
        self.socket.set_read_timeout(Some(CLOSE_TIME))?;
        objection(self.receive("")).map_or(Ok(()), Err)
    }

    /// What the server has against us so far, unasked. Looking also takes in TLS's tickets, which
    /// would turn our close into a reset if they lay unread.
    pub fn complaint(&mut self) -> Option<io::Error> {
        objection(self.without_waiting(|it| it.receive("")))
    }

    fn without_waiting<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        self.socket.set_nonblocking(true)?;
        let result = read(self);
        self.socket.set_nonblocking(false).and(result)
    }

    fn receive(&mut self, when: &str) -> io::Result<Vec<u8>> {
        let (mut message, mut scan) = (Vec::new(), Scan::at(0));
        while let Some(needed) = scan
            .needs(&message, MAX_ANSWER_BYTES)
            .map_err(|_| io::Error::other("the answer is not the Forward protocol"))?
        {
            let start = message.len();
            message.resize(needed, 0);
            self.read_exact(&mut message[start..]).map_err(|error| explain(error, when))?;
        }
        Ok(message)
    }
}

/// Fluentd logs a warning for each TLS connection that ends without a closing alert.
impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ =
                self.socket.set_nonblocking(true).and_then(|()| tls.write_tls(&mut self.socket));
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

/// Where no answer is due, only silence and an orderly end are in order.
fn objection(heard: io::Result<Vec<u8>>) -> Option<io::Error> {
    let error = heard.map_or_else(|error| error, |answer| unexpected(&answer));
    (!matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::TimedOut)).then_some(error)
}

fn unexpected(answer: &[u8]) -> io::Error {
    match Helo::read(Value::trusted(answer)) {
        Some(_) => io::Error::new(ErrorKind::PermissionDenied, KeyWanted),
        None => io::Error::other("the answer is not an ack"),
    }
}

fn explain(error: io::Error, when: &str) -> io::Error {
    match error.kind() {
        kind @ ErrorKind::UnexpectedEof => io::Error::new(
            kind,
            format!("the server closed the connection {when}; its log says why"),
        ),
        ErrorKind::WouldBlock => io::Error::new(
            ErrorKind::TimedOut,
            format!("the server did not answer in time, {when}"),
        ),
        kind @ ErrorKind::InvalidData => io::Error::new(kind, net::failure_in_words(&error)),
        _ => error,
    }
}
