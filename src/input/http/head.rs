//! What a request's line and headers give to its records: the tag, and added fields.

use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;

use super::Quirks;
use super::reply::Refusal;
use crate::codec::form;
use crate::event::lossy;
use crate::event::msgpack::write::{self, Open};
use crate::net::Peer;

/// As many as there may be headers. Each is compared with every key of every record.
const MAX_QUERY_FIELDS: usize = 100;

/// `None` for the path `/`.
pub fn tag(path: &str, quirks: Option<Quirks>) -> Option<String> {
    let path = path.strip_prefix('/').unwrap_or(path);
    let tag = match quirks {
        Some(Quirks::FluentBit) => fluent_bit_tag(path.as_bytes()),
        _ => path.trim_end_matches('/').replace('/', "."),
    };
    Some(tag).filter(|tag| !tag.is_empty())
}

pub fn fluent_bit_tag(text: &[u8]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
    text.iter().map(|&byte| if is_plain(byte) { byte.into() } else { '_' }).collect()
}

pub struct HeadFields {
    pub headers: bool,
    /// It holds the input's own secret.
    pub hides_authorization: bool,
    pub query: bool,
    pub address_key: Option<String>,
    pub trusts_forwarded_for: bool,
    pub quirks: Option<Quirks>,
}

impl HeadFields {
    /// A map, in which no key repeats.
    pub fn of(&self, head: &Parts, peer: Peer) -> Result<Vec<u8>, Refusal> {
        let mut fields: Vec<(String, Vec<Vec<u8>>)> = Vec::new();
        let mut add = |prefix: &str, name: &str, values: Vec<Vec<u8>>| {
            let key = prefix.to_owned() + &name.replace('-', "_").to_ascii_uppercase();
            if fields.iter().all(|(known, _)| *known != key) {
                fields.push((key, values));
            }
        };
        let is_shown =
            |name: &_| self.headers && !(self.hides_authorization && name == AUTHORIZATION);
        for name in head.headers.keys().filter(|name| is_shown(*name)) {
            let values = head.headers.get_all(name).iter().map(|value| value.as_bytes().into());
            add("HTTP_", name.as_str(), values.collect());
        }
        let query = head.uri.query().filter(|_| self.query).unwrap_or_default();
        for (count, (name, value)) in form::url_encoded(query.as_bytes()).enumerate() {
            if count == MAX_QUERY_FIELDS {
                return Err(Refusal::LongQuery(count));
            }
            add("QUERY_", &lossy(&name), vec![value.into()]);
        }
        if let Some(key) = &self.address_key {
            fields.retain(|(known, _)| known != key);
            fields.extend(self.address(head, peer).map(|address| (key.clone(), vec![address])));
        }

        let mut out = Vec::new();
        let mut map = Open::begin(&mut out);
        for (key, values) in fields {
            map.key(&mut out, key);
            if values.len() != 1 {
                write::array(&mut out, values.len());
            }
            values.iter().for_each(|value| write::str(&mut out, value));
        }
        map.end_map(&mut out);
        Ok(out)
    }

    fn address(&self, head: &Parts, peer: Peer) -> Option<Vec<u8>> {
        let forwarded = head.headers.get("x-forwarded-for").filter(|_| self.trusts_forwarded_for);
        let first = forwarded.and_then(|list| list.as_bytes().split(|&byte| byte == b',').next());
        let own = peer.ip().filter(|_| self.quirks != Some(Quirks::FluentBit));
        let first = first.map(<[u8]>::trim_ascii).filter(|address| !address.is_empty());
        first.map(Vec::from).or_else(|| own.map(|ip| ip.to_string().into()))
    }
}
