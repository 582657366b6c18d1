//! Accepting connections without ever dropping one: a sender without acks cannot tell that a
//! connection which it has written to was closed unread.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use socket2::{SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bind::{ACCEPT_QUEUE, Company, bind, listen_at};
use super::sockets::Open;
use super::{Address, Peer};
use crate::resources::descriptor_limit;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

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
    wanted.min((descriptor_limit() * 3 / 8).max(1))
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

/// Listens at `path`, in place of a socket that a dead process left there. `mode` is set before
/// anyone can connect.
pub fn bind_unix(path: &Path, mode: Option<u32>) -> io::Result<Listener> {
    Listener::new(listen_at(path, Type::STREAM, mode)?, Address::Unix(path.to_owned()))
}
