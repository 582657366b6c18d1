//! The PROXY protocol, by which a balancer names a connection's sender before any of its bytes.
//!
//! A port has the header on every connection or on none. Were it guessed at, any sender could claim
//! any address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use proxy_header::{ParseConfig, ProxyHeader};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Peer;
use crate::settings::schema::{self, Either};

/// A balancer sends it at once. This allows for a few lost packets.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// Version 2 could state 64 KiB. Balancers send a few hundred bytes at most.
const MAX_HEADER_BYTES: usize = 4096;
/// `PROXY UNKNOWN` and its line ending.
const SHORTEST_HEADER: usize = 15;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(inline, with = "Either<bool, Vec<String>>")]
pub enum ProxyProtocol {
    #[default]
    Off,
    FromAnywhere,
    From(Arc<[IpNet]>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyFault {
    /// As a probe does.
    #[error("the peer left without a word")]
    Left,
    #[error("the peer is in none of the networks of proxy_protocol")]
    Untrusted,
    #[error("the connection does not start with a PROXY header")]
    Missing,
    #[error("the PROXY header is over {MAX_HEADER_BYTES} bytes")]
    TooLarge,
    #[error("the connection ended before a whole PROXY header")]
    CutShort,
    #[error("no whole PROXY header came within {HEADER_TIME:?}")]
    Late,
}

impl TryFrom<Vec<String>> for ProxyProtocol {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        const EXPECTED: &str = "expected true, false, or networks such as 192.0.2.0/24";
        let network =
            |word: &String| ip_range(word).ok_or_else(|| format!("{EXPECTED}, not {word:?}"));
        match &words[..] {
            [] => Err(EXPECTED.to_owned()),
            [word] if schema::switch(word) == Some(true) => Ok(Self::FromAnywhere),
            [word] if schema::switch(word) == Some(false) => Ok(Self::Off),
            _ => words.iter().map(network).collect::<Result<_, _>>().map(Self::From),
        }
    }
}

/// An address, or a network with a prefix length or a mask.
pub fn ip_range(text: &str) -> Option<IpNet> {
    let masked = || {
        let (address, mask) = text.split_once('/')?;
        IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()
    };
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)).or_else(masked)
}

impl ProxyProtocol {
    pub fn is_off(&self) -> bool {
        matches!(self, Self::Off)
    }

    /// Takes the header off the stream. One that names nobody, as in a health check, leaves `peer`.
    pub async fn sender(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
        peer: Peer,
    ) -> Result<Peer, ProxyFault> {
        let is_trusted = match self {
            Self::Off => return Ok(peer),
            Self::FromAnywhere => true,
            Self::From(networks) => {
                peer.ip().is_some_and(|ip| networks.iter().any(|network| network.contains(&ip)))
            }
        };
        let read = tokio::time::timeout(HEADER_TIME, read_header(stream)).await;
        match read.unwrap_or(Err(ProxyFault::Late)) {
            Err(ProxyFault::Left) => Err(ProxyFault::Left),
            _ if !is_trusted => Err(ProxyFault::Untrusted),
            named => Ok(named?.unwrap_or(peer)),
        }
    }
}

/// Reads not a byte more than the header, so the stream needs no wrapper afterwards.
pub async fn read_header(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<Option<Peer>, ProxyFault> {
    let (mut bytes, config) = (Vec::new(), ParseConfig { include_tlvs: false, ..<_>::default() });
    loop {
        match ProxyHeader::parse(&bytes, config) {
            Ok((header, _)) => return Ok(header.proxied_address().map(|it| Peer(Some(it.source)))),
            Err(proxy_header::Error::BufferTooShort) => {}
            Err(_) => return Err(ProxyFault::Missing),
        }
        let least = match bytes[..] {
            [b'\r', ..] if bytes.len() >= 16 => {
                16 + usize::from(u16::from_be_bytes([bytes[14], bytes[15]]))
            }
            _ => SHORTEST_HEADER.max(bytes.len() + 1),
        };
        if least > MAX_HEADER_BYTES {
            return Err(ProxyFault::TooLarge);
        }
        let mut missing = (&mut *stream).take(least.saturating_sub(bytes.len()) as u64);
        if !matches!(missing.read_buf(&mut bytes).await, Ok(1..)) {
            return Err(if bytes.is_empty() { ProxyFault::Left } else { ProxyFault::CutShort });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

    fn read(mut bytes: &[u8]) -> Result<(Option<String>, &[u8]), ProxyFault> {
        let named = read_header(&mut bytes).now_or_never().unwrap()?;
        Ok((named.map(|peer| peer.to_string()), bytes))
    }

    #[test]
    fn a_header_gives_its_sender_and_leaves_what_follows() {
        let addresses = [192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 0, 8];
        let headers = [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\n".to_vec(), Some("192.0.2.1:7")),
            (b"PROXY TCP6 2001:db8::1 ::1 7 8\r\n".to_vec(), Some("[2001:db8::1]:7")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (b"PROXY UNKNOWN ::1 ::2 7 8\r\n".to_vec(), None),
            ([V2, b"\x21\x11\0\x10", &addresses, b"\xea\0\x01x"].concat(), Some("192.0.2.1:7")),
            ([V2, b"\x20\x11\0\x0c", &addresses].concat(), None),
            ([V2, b"\x20\0\0\0"].concat(), None),
        ];
        for (header, sender) in headers {
            let stream = [&header[..], b"\r\nrest"].concat();
            assert_eq!(read(&stream), Ok((sender.map(String::from), &b"\r\nrest"[..])));
            for end in 1..header.len() {
                assert_eq!(read(&header[..end]), Err(ProxyFault::CutShort));
            }
        }
    }

    #[test]
    fn anything_else_is_refused() {
        assert_eq!(read(b""), Err(ProxyFault::Left));
        let endless = [&b"PROXY UNKNOWN "[..], &[b'x'; 200]].concat();
        for other in [&b"\x93"[..], b"POST /v1/logs HTTP/1.1\r\n", &endless] {
            assert_eq!(read(other), Err(ProxyFault::Missing));
        }
        assert_eq!(read(&[V2, b"\x21\x11\xff\xff"].concat()), Err(ProxyFault::TooLarge));
    }
}
