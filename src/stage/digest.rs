//! The hash that stages and scripts write into records.

use aws_lc_rs::{digest, hmac};

use crate::codec::json::Encoder;
use crate::event::msgpack::{Token, Value, write};
use crate::settings::Secret;

/// SHA-256, or with a key HMAC-SHA-256.
#[derive(Clone)]
pub struct Digest(Option<hmac::Key>);

impl Digest {
    pub fn new(key: Option<&Secret>) -> Self {
        key.map_or(Self(None), |key| Self::keyed(key.expose().as_bytes()))
    }

    pub fn keyed(key: &[u8]) -> Self {
        Self(Some(hmac::Key::new(hmac::HMAC_SHA256, key)))
    }

    pub fn hex(&self, bytes: &[u8]) -> [u8; 64] {
        let mut text = [0; 64];
        match &self.0 {
            Some(key) => hex::encode_to_slice(hmac::sign(key, bytes), &mut text),
            None => hex::encode_to_slice(digest::digest(&digest::SHA256, bytes), &mut text),
        }
        .expect("two digits for each of 32 bytes");
        text
    }
}

/// Writes values as JSON that depends neither on the order of keys nor on how a sender packed them.
#[derive(Default)]
pub struct CanonicalJson {
    encoder: Encoder,
    sorted: Vec<u8>,
}

impl CanonicalJson {
    pub fn write(&mut self, value: Value<'_>, out: &mut Vec<u8>) {
        if !matches!(value.token(), Token::Map(_) | Token::Array(_)) {
            return self.encoder.value(out, value);
        }
        self.sorted.clear();
        sort_keys(value, &mut self.sorted);
        self.encoder.value(out, Value::trusted(&self.sorted));
    }
}

fn sort_keys(value: Value<'_>, out: &mut Vec<u8>) {
    match value.token() {
        Token::Map(count) => {
            let mut members: smallvec::SmallVec<[_; 16]> = value.members().collect();
            members.sort_by_key(|(key, _)| key.token().bytes().unwrap_or(key.encoded()));
            write::map(out, count);
            for (key, value) in members {
                out.extend_from_slice(key.encoded());
                sort_keys(value, out);
            }
        }
        Token::Array(count) => {
            write::array(out, count);
            value.items().for_each(|item| sort_keys(item, out));
        }
        _ => out.extend_from_slice(value.encoded()),
    }
}
