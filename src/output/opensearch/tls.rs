//! The output's `tls`. The OpenSearch client takes PEM and no `rustls` configuration, so it has
//! fewer keys than that of the other outputs.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::tls::pem;
use crate::settings::{FilePath, Result};

/// How to check a server, and who to be toward it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ClientTls {
    /// Authorities to trust besides the system's.
    ca: Option<FilePath>,
    /// A client certificate, as PEM.
    cert: Option<FilePath>,
    /// Its private key, as PEM.
    key: Option<FilePath>,
    /// Whether the server's certificate is checked.
    pub verify: bool,
}

impl Default for ClientTls {
    fn default() -> Self {
        Self { ca: None, cert: None, key: None, verify: true }
    }
}

impl ClientTls {
    /// The extra authorities, as PEM.
    pub fn authorities(&self) -> Result<Option<Vec<u8>>> {
        match &self.ca {
            Some(file) if !self.verify => {
                Err(file.span.error("`ca` has no effect with `verify: false`"))
            }
            Some(file) => pem::certificates(file).and_then(|_| pem::read(file)).map(Some),
            None => Ok(None),
        }
    }

    /// The client's key and certificates, as PEM.
    pub fn identity(&self) -> Result<Option<Vec<u8>>> {
        let Some((cert, key)) = pem::pair(&self.cert, &self.key)? else { return Ok(None) };
        pem::own_chain(cert).and_then(|_| pem::private_key(key))?;
        Ok(Some([pem::read(key)?, pem::read(cert)?].join(&b'\n')))
    }
}
