//! TLS for a listener.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{InconsistentKeys, ServerConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::certificate::{self, Identity};
use super::client_trust::ClientTrust;
use super::pem::{self, certificates, own_chain, unlocked_key, unusable};
use super::{Version, x509};
use crate::net::Stream;
use crate::settings::{Error, FilePath, Result, Secret};

/// How a listener speaks TLS.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "server TLS")]
pub struct ServerTlsSettings {
    /// The certificate and its chain, as PEM.
    cert: Option<FilePath>,
    /// Its private key, as PEM.
    key: Option<FilePath>,
    /// For a key that OpenSSL has encrypted with AES-CBC or 3DES, as PKCS #8 or in its traditional
    /// form.
    key_passphrase: Option<Secret>,
    /// Makes a certificate for this host name at each start. `cert` and `key` are then those of the
    /// authority that signs it. Without them it signs itself, and no client can verify it.
    generate_for: Option<String>,
    /// Authorities. Those between `cert` and its root are sent with it, as if `cert` held them.
    issuers: Option<FilePath>,
    /// Clients must show one of these certificates, or one that they signed. One of X.509 version 1
    /// must be signed directly.
    client_ca: Option<FilePath>,
    /// The oldest version of TLS that is accepted. Default: `1.2`.
    min_version: Option<Version>,
}

impl ServerTlsSettings {
    fn identity(&self) -> Result<Identity> {
        let given = match pem::pair(&self.cert, &self.key)? {
            Some((cert, key)) => {
                Some((own_chain(cert)?, unlocked_key(key, self.key_passphrase.as_ref())?))
            }
            None => None,
        };
        match &self.generate_for {
            Some(name) => certificate::generate(name, given.as_ref())
                .map_err(|cause| Error::new(format!("cannot make a certificate: {cause}"))),
            None => given.ok_or_else(|| Error::new("`tls` needs `cert` and `key`")),
        }
    }

    fn certified_key(&self, provider: &CryptoProvider) -> Result<CertifiedKey> {
        let (mut chain, key) = self.identity()?;
        if let Some(file) = &self.issuers {
            x509::complete(&mut chain, certificates(file)?);
        }
        let unfit = |error: rustls::Error| match &self.key {
            Some(key) => {
                unusable(key, format!("the key and the certificate do not make a pair: {error}"))
            }
            None => Error::new(error),
        };
        let pair =
            CertifiedKey::new(chain, provider.key_provider.load_private_key(key).map_err(unfit)?);
        match pair.keys_match() {
            Err(error @ rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(unfit(error))
            }
            // The check cannot read version 1, which `openssl x509 -req` writes and clients take.
            _ => Ok(pair),
        }
    }
}

#[derive(Clone)]
pub struct ServerTls {
    acceptor: tokio_rustls::TlsAcceptor,
    speaks_http: bool,
}

impl ServerTls {
    /// It counts from the accept. After a restart thousands of senders connect at once, and a
    /// collector or proxy then takes its handshakes in turn.
    pub const HANDSHAKE_TIME: Duration = Duration::from_secs(120);

    pub fn new(settings: &ServerTlsSettings, speaks_http: bool) -> Result<Self> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let pair = settings.certified_key(&provider)?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(Version::and_later(settings.min_version))
            .map_err(Error::new)?;
        let builder = match &settings.client_ca {
            None => builder.with_no_client_auth(),
            Some(file) => {
                builder.with_client_cert_verifier(Arc::new(ClientTrust::new(file, provider)?))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        if speaks_http {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        // A sender without acks never reads. If tickets lie unread in its socket when it closes,
        // its system sends a reset, which discards what we have not read yet.
        config.send_tls13_tickets = 0;
        Ok(Self { acceptor: Arc::new(config).into(), speaks_http })
    }

    /// Runs the handshake where there is `tls`, and passes the stream on otherwise.
    pub async fn secure(tls: Option<&Self>, stream: Stream) -> io::Result<Stream> {
        let Some(tls) = tls else { return Ok(stream) };
        let stream =
            tokio::time::timeout(Self::HANDSHAKE_TIME, tls.acceptor.accept(stream)).await??;
        Ok(if tls.speaks_http { Box::new(stream) } else { Box::new(SilentClose(stream)) })
    }
}

/// Half-closes the socket without TLS's closing alert, which would lie unread like a ticket.
struct SilentClose(TlsStream<Stream>);

impl AsyncRead for SilentClose {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for SilentClose {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(self.0.get_mut().0).poll_shutdown(context)
    }
}

/// Why a handshake failed. `None` is a peer that just left, as probes do.
pub fn tls_refusal(error: &io::Error) -> Option<String> {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::TimedOut)
        .then(|| format!("the TLS handshake failed: {error}"))
}
