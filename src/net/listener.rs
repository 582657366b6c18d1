//! Accepting connections without ever dropping one: a sender without acks cannot tell that a
//! connection which it has written to was closed unread.

use std::fmt::{self, Display};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::sockets::Open;

const ACCEPT_QUEUE: i32 = 4096;

/// `HOST:PORT`, `"[::]:PORT"` or `unix:PATH`. With port 0 the system chooses, and `logweir status`
/// shows which. A listener makes a missing folder, and `[::]` takes IPv4 too, unless another input
/// has the port for that.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "address", extend("pattern" = ":"))]
#[schemars(extend("patternErrorMessage" = "Expected HOST:PORT or unix:PATH."))]
pub enum Address {
    Tcp(String),
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp(format!("127.0.0.1:{port}"))
    }

    /// Whether only this host can reach it.
    pub fn is_local(&self) -> bool {
        let Self::Tcp(address) = self else { return true };
        address.starts_with("localhost:")
            || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback())
    }

    pub(super) fn unlink(&self) {
        if let Self::Unix(path) = self {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Sets the permissions of a Unix socket's file.
    pub fn set_mode(&self, mode: Option<u32>) -> io::Result<()> {
        let (Self::Unix(path), Some(mode)) = (self, mode) else { return Ok(()) };
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))
    }

    /// Whether this is of IPv6, and `other` is of IPv4 with the same port.
    pub fn is_ipv6_twin_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|address| address.to_string().parse().ok());
        matches!((own, other), (Some(SocketAddr::V6(own)), Some(SocketAddr::V4(other))) if own.port() == other.port() && own.port() != 0)
    }

    /// Whether the system chooses the port.
    pub fn is_any_port(&self) -> bool {
        matches!(self, Self::Tcp(address) if address.ends_with(":0"))
    }
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.strip_prefix("unix:"), text.rsplit_once(':')) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.into())),
            (None, Some((host, port)))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Ok(Self::Tcp(text.to_owned()))
            }
            _ => Err(format!(
                "{text:?} is not an address; write HOST:PORT, such as 0.0.0.0:24224, or unix:/PATH"
            )),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The other end of a connection. On a Unix socket it has no address, nor has a mix of senders.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Peer(pub(super) Option<SocketAddr>);

impl Peer {
    /// For what has come through no network.
    pub const LOCAL: Self = Self(None);

    pub fn ip(self) -> Option<IpAddr> {
        self.0.map(|address| address.ip().to_canonical())
    }

    #[must_use]
    pub fn without_port(self) -> Self {
        Self(self.ip().map(|ip| (ip, 0).into()))
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("-"),
        }
    }
}

enum Bound {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

impl Bound {
    fn new(socket: Socket, address: &Address) -> io::Result<Self> {
        Ok(match address {
            Address::Tcp(_) => Self::Tcp(tokio::net::TcpListener::from_std(socket.into())?),
            Address::Unix(_) => Self::Unix(tokio::net::UnixListener::from_std(socket.into())?),
        })
    }

    async fn accept(&self) -> io::Result<(Stream, Peer)> {
        match self {
            Self::Tcp(listener) => {
                listener.accept().await.map(|(stream, peer)| tcp_connection(stream, peer))
            }
            Self::Unix(listener) => {
                listener.accept().await.map(|(stream, _)| unix_connection(stream))
            }
        }
    }

    /// Asks the system itself, since the runtime may not have heard of the connection yet.
    fn accept_queued(&self) -> io::Result<(Stream, Peer)> {
        let (socket, peer) = match self {
            Self::Tcp(listener) => SockRef::from(listener).accept()?,
            Self::Unix(listener) => SockRef::from(listener).accept()?,
        };
        socket.set_nonblocking(true)?;
        Ok(match peer.as_socket() {
            Some(peer) => tcp_connection(TcpStream::from_std(socket.into())?, peer),
            None => unix_connection(UnixStream::from_std(socket.into())?),
        })
    }
}

pub struct Listener {
    socket: Bound,
    /// With the port that the system chose, where 0 was asked for.
    address: Address,
    /// The socket, if others may have it too.
    shared: Option<Weak<Open>>,
    /// Ends the accepting, and leaves the connections be.
    relieved: CancellationToken,
}

/// Each connection may need a spool file too, and the buffer must keep some descriptors.
pub fn connection_limit(wanted: usize) -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    wanted.min((descriptors.unwrap_or(1 << 20) as usize * 3 / 8).max(1))
}

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        let (socket, bound) = bind(address, Type::STREAM, Company::default())?;
        Self::new(socket, bound)
    }

    pub(super) fn sharing(open: &Arc<Open>, relieved: CancellationToken) -> io::Result<Self> {
        let socket = Bound::new(open.socket.try_clone()?, &open.bound)?;
        let shared = Some(Arc::downgrade(open));
        Ok(Self { socket, address: open.bound.clone(), shared, relieved })
    }

    fn new(socket: Socket, address: Address) -> io::Result<Self> {
        let socket = Bound::new(socket, &address)?;
        Ok(Self { socket, address, shared: None, relieved: CancellationToken::new() })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Runs `handle` for each connection, and ends when `stop` has fired and all of them have
    /// ended. At the limit, new connections wait in the accept queue; that queue is emptied
    /// before the socket closes.
    pub async fn serve<F>(
        self,
        max_connections: usize,
        stop: CancellationToken,
        handle: impl Fn(Stream, Peer) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let slots = Arc::new(Semaphore::new(connection_limit(max_connections)));
        let connections = TaskTracker::new();

        loop {
            if slots.available_permits() == 0 {
                tracing::warn!(
                    address = %self.address,
                    advice = "raise max_connections and the limit on open files, or add a replica",
                    "a port is at its limit of connections; further senders wait"
                );
            }
            let next = async {
                let slot = slots.clone().acquire_owned().await;
                (slot, self.socket.accept().await)
            };
            match stop.run_until_cancelled(self.relieved.run_until_cancelled(next)).await.flatten()
            {
                Some((slot, Ok((stream, peer)))) => {
                    // An `async` block around it would take twice the connection's size.
                    connections.spawn(handle(stream, peer).map(|()| drop(slot)));
                }
                Some((_, Err(error))) => {
                    tracing::warn!(address = %self.address, %error, advice = "raise the limit on open files, or lower max_connections", "cannot accept a connection; its sender waits");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                None => break,
            }
        }
        let has_heir = self.shared.as_ref().is_some_and(|open| open.strong_count() > 0);
        for _ in (0..=ACCEPT_QUEUE).take_while(|_| !has_heir) {
            match self.socket.accept_queued() {
                Ok((stream, peer)) => _ = connections.spawn(handle(stream, peer)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
        drop(self);
        connections.close();
        connections.wait().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.shared.is_none() {
            self.address.unlink();
        }
    }
}

fn tcp_connection(stream: TcpStream, peer: SocketAddr) -> (Stream, Peer) {
    // Both fail only on a connection that is already gone. Keepalive finds the senders whose node
    // has died.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
    (Box::new(stream), Peer(Some(peer)))
}

fn unix_connection(stream: UnixStream) -> (Stream, Peer) {
    (Box::new(stream), Peer(None))
}

/// Which other sockets of our own may have the same port.
#[derive(Clone, Copy, Default)]
pub(super) struct Company {
    /// One that allows it.
    pub predecessor: bool,
    /// One for IPv4, which `[::]` would otherwise take too.
    pub ipv4: bool,
}

/// Also gives the address with the port that the system chose.
pub(super) fn bind(
    address: &Address,
    kind: Type,
    company: Company,
) -> io::Result<(Socket, Address)> {
    let bound = match address {
        Address::Tcp(address) => bind_ip(address, kind, company),
        Address::Unix(path) => listen_at(path, kind, None).map(|socket| (socket, address.clone())),
    };
    bound.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })
}

fn bind_ip(address: &str, kind: Type, company: Company) -> io::Result<(Socket, Address)> {
    let address = address.to_socket_addrs()?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_reuse_port(company.predecessor)?;
    if company.ipv4 && address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    if kind == Type::STREAM {
        socket.listen(ACCEPT_QUEUE)?;
    }
    socket.set_reuse_port(false)?;
    socket.set_nonblocking(true)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, Address::Tcp(bound.to_string())))
}

/// Listens at `path`, in place of a socket that a dead process left there. `mode` is set before
/// anyone can connect.
pub fn bind_unix(path: &Path, mode: Option<u32>) -> io::Result<Listener> {
    Listener::new(listen_at(path, Type::STREAM, mode)?, Address::Unix(path.to_owned()))
}

fn listen_at(path: &Path, kind: Type, mode: Option<u32>) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && connect_unix(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    with_unix_address(path, |address| socket.bind(address))?;
    Address::Unix(path.to_owned()).set_mode(mode)?;
    if kind == Type::STREAM {
        socket.listen(ACCEPT_QUEUE)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub fn connect_unix(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_unix_address(path, |address| socket.connect(address))?;
    Ok(socket.into())
}

/// A socket address holds about 100 bytes, so a deeper path is reached through its open folder.
fn with_unix_address(
    path: &Path,
    action: impl FnOnce(&SockAddr) -> io::Result<()>,
) -> io::Result<()> {
    match (SockAddr::unix(path), path.parent().zip(path.file_name())) {
        (Err(_), Some((folder, name))) => {
            let folder = std::fs::File::open(folder)?;
            action(&SockAddr::unix(
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
            )?)
        }
        (address, _) => action(&address?),
    }
}
