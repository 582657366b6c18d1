//! TLS for listeners and for outputs, on `rustls`.

mod certificate;
mod client;
mod client_trust;
mod encrypted_key;
pub mod pem;
mod server;
pub mod x509;

use rustls::SupportedProtocolVersion;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::certificate::idle_authority;
pub use self::client::ConnectorTls;
pub use self::server::{ServerTls, ServerTlsSettings, tls_refusal};

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
enum Version {
    #[serde(rename = "1.2")]
    Tls12,
    #[serde(rename = "1.3")]
    Tls13,
}

impl Version {
    fn and_later(lowest: Option<Self>) -> &'static [&'static SupportedProtocolVersion] {
        static ONLY_13: &[&SupportedProtocolVersion] = &[&rustls::version::TLS13];
        match lowest {
            Some(Self::Tls13) => ONLY_13,
            Some(Self::Tls12) | None => rustls::DEFAULT_VERSIONS,
        }
    }
}
