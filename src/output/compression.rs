use std::io::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const IN_MEMORY: &str = "writing to a vector cannot fail";

/// How an output compresses what it sends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compress {
    #[default]
    None,
    Gzip,
    Zstd,
}

impl Compress {
    /// Gives one gzip member or zstd frame. Several in a row read as one.
    pub fn encode(self, plain: Vec<u8>) -> Vec<u8> {
        match self {
            Self::None => plain,
            Self::Gzip => gzip(&plain, 3),
            Self::Zstd => zstd::bulk::compress(&plain, 1).expect(IN_MEMORY),
        }
    }

    /// For a request, a higher level of gzip costs more than all the rest of a record's way.
    pub fn encode_request(self, plain: Vec<u8>) -> Vec<u8> {
        if self == Self::Gzip { gzip(&plain, 2) } else { self.encode(plain) }
    }

    /// As HTTP and Forward have it.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gzip"),
            Self::Zstd => Some("zstd"),
        }
    }
}

pub fn gzip(plain: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect(IN_MEMORY)
}
