//! How bytes travel to or from the server: as they are, under TLS, or compressed.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder};
use rcgen::{CertifiedKey, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::{Result, http};

/// It signs itself, and serves whichever side listens.
static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    let names = ["localhost", "127.0.0.1"].map(String::from);
    rcgen::generate_simple_self_signed(names).expect("the names are valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Bare,
    Tls,
    Gzip,
}

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

impl Transport {
    pub fn connect(self, address: SocketAddr) -> Result<Box<dyn Stream>> {
        let socket = http::connect(address)?;
        if self != Self::Tls {
            return Ok(Box::new(socket));
        }
        let mut roots = RootCertStore::empty();
        roots.add(IDENTITY.cert.der().clone())?;
        let settings = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let session = ClientConnection::new(Arc::new(settings), address.ip().into())?;
        Ok(Box::new(StreamOwned::new(session, socket)))
    }

    pub fn accept(self, socket: impl Stream + 'static) -> Result<Box<dyn Stream>> {
        if self != Self::Tls {
            return Ok(Box::new(socket));
        }
        let key = IDENTITY.signing_key.serialize_der().try_into()?;
        let settings = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![IDENTITY.cert.der().clone()], key)?;
        Ok(Box::new(StreamOwned::new(ServerConnection::new(Arc::new(settings))?, socket)))
    }

    pub fn pack(self, mut payload: Vec<u8>) -> Vec<u8> {
        if self == Self::Gzip {
            let plain = std::mem::take(&mut payload);
            let mut encoder = GzEncoder::new(&plain[..], Compression::default());
            encoder.read_to_end(&mut payload).expect("memory can be read");
        }
        payload
    }

    /// Fails on a payload that should be compressed and is not.
    pub fn unpack(self, payload: &mut Vec<u8>) -> io::Result<()> {
        if self == Self::Gzip {
            let packed = std::mem::take(payload);
            MultiGzDecoder::new(&packed[..]).read_to_end(payload)?;
        }
        Ok(())
    }
}

/// Configurations refer to them as `cert.pem` and `key.pem`.
pub fn write_identity(folder: &Path) -> io::Result<()> {
    std::fs::write(folder.join("cert.pem"), IDENTITY.cert.pem())?;
    std::fs::write(folder.join("key.pem"), IDENTITY.signing_key.serialize_pem())
}
