//! Fields that tell who sent a record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::event::msgpack::write::{self, Open};
use crate::net::Peer;

const NAME_LIFETIME: Duration = Duration::from_secs(300);
const MAX_NAMES: usize = 10_000;
/// After this long the address stands for the name, so a dead resolver cannot hold records up.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
/// Each blocks a thread for as long as the resolver likes.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Default)]
pub struct SenderKeys {
    address: Option<String>,
    hostname: Option<String>,
    /// With one, the address is a URL.
    scheme: Option<&'static str>,
    names: Arc<Mutex<HashMap<IpAddr, (String, Instant)>>>,
}

impl SenderKeys {
    pub fn new(address: Option<String>, hostname: Option<String>) -> Self {
        Self { address, hostname, ..Self::default() }
    }

    #[must_use]
    pub fn with_scheme(self, scheme: Option<&'static str>) -> Self {
        Self { scheme, ..self }
    }

    /// The same for peers that get the same fields.
    pub fn identity(&self, peer: Peer) -> Peer {
        if self.scheme.is_some() { peer } else { peer.without_port() }
    }

    pub fn is_empty(&self) -> bool {
        self.address.is_none() && self.hostname.is_none()
    }

    /// A map. It is empty for a peer on a Unix socket.
    pub async fn fields(&self, peer: Peer) -> Vec<u8> {
        let mut out = Vec::new();
        let mut map = Open::begin(&mut out);
        if let Some((key, ip)) = self.address.as_ref().zip(peer.ip()) {
            map.key(&mut out, key);
            let url = self.scheme.map(|scheme| format!("{scheme}://{peer}"));
            write::str(&mut out, url.unwrap_or_else(|| ip.to_string()));
        }
        if let Some((key, ip)) = self.hostname.as_ref().zip(peer.ip()) {
            map.key(&mut out, key);
            write::str(&mut out, self.name(ip).await);
        }
        map.end_map(&mut out);
        out
    }

    async fn name(&self, ip: IpAddr) -> String {
        if let Some((name, _)) =
            self.names.lock().get(&ip).filter(|(_, since)| since.elapsed() < NAME_LIFETIME)
        {
            return name.clone();
        }
        let lookup = async {
            let permit = LOOKUPS.acquire().await.ok()?;
            let blocking = move || (dns_lookup::lookup_addr(&ip).ok(), drop(permit)).0;
            tokio::task::spawn_blocking(blocking).await.ok()?
        };
        let found = tokio::time::timeout(LOOKUP_TIME, lookup).await.ok().flatten();
        let (name, mut names) = (found.unwrap_or_else(|| ip.to_string()), self.names.lock());
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.insert(ip, (name.clone(), Instant::now()));
        name
    }
}
