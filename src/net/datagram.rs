//! A UDP or Unix socket that receives datagrams.

use std::io;
use std::net::UdpSocket;

use socket2::SockRef;
use tokio::io::Interest;

use super::{Address, Peer, Sockets};

pub struct DatagramSocket {
    /// The same calls serve a Unix socket, as long as no address is asked for.
    socket: UdpSocket,
    /// Its twin, which the runtime watches.
    watched: tokio::net::UdpSocket,
    address: Address,
}

impl DatagramSocket {
    /// `queue_bytes` is what the system is asked to hold while nobody reads. It may grant less.
    pub fn open(sockets: &Sockets, address: &Address, queue_bytes: usize) -> io::Result<Self> {
        let watched = sockets.datagrams(address)?;
        let twin = SockRef::from(&watched).try_clone()?;
        twin.set_recv_buffer_size(queue_bytes.min(1 << 30))?;
        let bound = twin.local_addr()?.as_socket().map(|bound| Address::Tcp(bound.to_string()));
        Ok(Self { socket: twin.into(), watched, address: bound.unwrap_or_else(|| address.clone()) })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Cancelling it loses nothing.
    pub async fn receive(&self, space: &mut [u8]) -> io::Result<(usize, Peer)> {
        self.watched.async_io(Interest::READABLE, || self.receive_queued(space)).await
    }

    /// Asks the system itself, since the runtime may not have heard of the datagram yet.
    pub fn receive_queued(&self, space: &mut [u8]) -> io::Result<(usize, Peer)> {
        let socket = &self.socket;
        match self.address {
            Address::Tcp(_) => socket.recv_from(space).map(|(len, from)| (len, Peer(Some(from)))),
            Address::Unix(_) => socket.recv(space).map(|len| (len, Peer(None))),
        }
    }

    /// How many UDP datagrams the system has discarded so far, where it tells.
    pub fn overflows(&self) -> Option<u64> {
        let inode = rustix::fs::fstat(&self.socket).ok()?.st_ino.to_string();
        let is_ipv6 = self.socket.local_addr().ok()?.is_ipv6();
        let table =
            std::fs::read_to_string(if is_ipv6 { "/proc/net/udp6" } else { "/proc/net/udp" });
        let table = table.ok()?;
        let mut rows = table.lines().map(str::split_ascii_whitespace);
        rows.find(|row| row.clone().nth(9) == Some(&inode))?.next_back()?.parse().ok()
    }
}
