//! The senders that a rule is for.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use ipnet::IpNet;
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;

/// An address, a network, or a host name.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "network")]
pub struct Network {
    host: Option<String>,
    ranges: RwLock<Vec<IpNet>>,
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_name = text.contains(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match crate::net::ip_range(&text) {
            Some(range) => Ok(Self { host: None, ranges: vec![range].into() }),
            None if is_name => Ok(Self { host: Some(text), ranges: RwLock::default() }),
            None => Err(format!(
                "{text:?} is not an address, a host name or a network such as 192.0.2.0/24"
            )),
        }
    }
}

impl Network {
    /// Looks a host name up. That is left to the start, because a check opens nothing.
    pub fn resolve(&self) -> io::Result<()> {
        let Some(host) = &self.host else { return Ok(()) };
        let found = (host.as_str(), 0).to_socket_addrs().map_err(|error| {
            io::Error::other(format!("cannot find the address of the client {host:?}: {error}"))
        })?;
        *self.ranges.write() = found.map(|address| address.ip().into()).collect();
        Ok(())
    }

    pub fn contains(&self, peer: Option<IpAddr>) -> bool {
        peer.is_some_and(|ip| self.ranges.read().iter().any(|range| range.contains(&ip)))
    }
}
