//! Sockets that pass from one owner to the next without closing, so that a reload refuses no
//! connection and drops no datagram.
//!
//! Until its owner is relieved, a socket is only shared. So an heir that never starts takes nothing.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::{Socket, Type};
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;

use super::bind::{Company, bind};
use super::{Address, Listener};

pub(super) struct Open {
    pub socket: Socket,
    pub bound: Address,
    kind: Type,
    wanted: Address,
    owner: Arc<str>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.bound.unlink();
    }
}

impl Open {
    fn port(&self) -> Option<u16> {
        self.socket.local_addr().ok()?.as_socket().map(|address| address.port())
    }
}

/// The sockets of owners that are about to go. Each passes to one heir at most.
#[derive(Clone, Default)]
pub struct Estate(Arc<Mutex<Vec<Arc<Open>>>>);

/// Those of one input or HTTP endpoint.
#[derive(Clone)]
pub struct Sockets {
    owner: Arc<str>,
    estate: Estate,
    own: Arc<Mutex<Vec<Arc<Open>>>>,
    relieved: CancellationToken,
    leaves_ipv4: bool,
}

impl Estate {
    pub fn add(&self, sockets: &Sockets) {
        self.0.lock().extend(sockets.own.lock().iter().cloned());
    }

    pub fn heir(&self, owner: &str) -> Sockets {
        let (own, relieved) = Default::default();
        Sockets { owner: owner.into(), estate: self.clone(), own, relieved, leaves_ipv4: false }
    }

    /// Lets go of what nobody has asked for.
    pub fn settle(&self) {
        self.0.lock().clear();
    }
}

impl Sockets {
    /// For an owner on `[::]` whose port another has for IPv4.
    #[must_use]
    pub fn leaving_ipv4(self, leaves_ipv4: bool) -> Self {
        Self { leaves_ipv4, ..self }
    }

    pub fn listen(&self, address: &Address) -> io::Result<Listener> {
        Listener::sharing(&self.open(address, Type::STREAM)?, self.relieved.clone())
    }

    pub fn datagrams(&self, address: &Address) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.open(address, Type::DGRAM)?.socket.try_clone()?.into())
    }

    /// Makes its listeners stop accepting. A socket without an heir closes with its last user.
    pub fn relieve(&self) {
        self.own.lock().clear();
        self.relieved.cancel();
    }

    fn open(&self, wanted: &Address, kind: Type) -> io::Result<Arc<Open>> {
        let estate = &mut *self.estate.0.lock();
        let fits = |open: &Arc<Open>| {
            (open.kind, &open.wanted) == (kind, wanted)
                && (!wanted.is_any_port() || open.owner == self.owner)
        };
        let open = match estate.iter().position(fits) {
            Some(position) => estate.swap_remove(position),
            None => {
                let (socket, bound) = bind_beside(estate, wanted, kind, self.leaves_ipv4)?;
                let (wanted, owner) = (wanted.clone(), self.owner.clone());
                Arc::new(Open { socket, bound, kind, wanted, owner })
            }
        };
        self.own.lock().push(open.clone());
        Ok(open)
    }
}

/// A move between one host and all of them keeps the port, which the old socket still has.
fn bind_beside(
    estate: &[Arc<Open>],
    wanted: &Address,
    kind: Type,
    ipv4: bool,
) -> io::Result<(Socket, Address)> {
    let text = wanted.to_string();
    let has_port =
        |open: &&Arc<Open>| open.port().is_some_and(|port| text.ends_with(&format!(":{port}")));
    let rivals: Vec<_> = estate.iter().filter(|open| open.kind == kind).filter(has_port).collect();
    let allow = |allowed| rivals.iter().try_for_each(|open| open.socket.set_reuse_port(allowed));
    let company = Company { predecessor: !rivals.is_empty(), ipv4 };
    let bound = allow(true).and_then(|()| bind(wanted, kind, company));
    allow(false).and(bound)
}
