//! TLS toward a server, for the clients that take a `rustls` configuration.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Version;
use super::pem::{self, certificates, own_chain, unlocked_key, unusable};
use crate::settings::{Error, FilePath, Result, Secret};

/// How an output checks a server, and who it is toward it. See [TLS](forwarding.md#tls).
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "client TLS")]
pub struct ConnectorTls {
    /// One or more files with authorities to trust besides the system's. A server that shows one of
    /// these very certificates is accepted, whatever its name and dates.
    ca: Vec<FilePath>,
    /// A client certificate, as PEM.
    cert: Option<FilePath>,
    /// Its private key, as PEM.
    key: Option<FilePath>,
    /// For an encrypted key.
    key_passphrase: Option<Secret>,
    /// Whether the server's certificate is checked.
    verify: bool,
    /// With `false`, a certificate for any name will do, but if `ca` is given, only from there.
    verify_name: bool,
    /// The oldest version of TLS that is accepted. Default: `1.2`.
    min_version: Option<Version>,
}

impl Default for ConnectorTls {
    fn default() -> Self {
        let (ca, cert, key, key_passphrase, min_version) = Default::default();
        Self { ca, cert, key, key_passphrase, verify: true, verify_name: true, min_version }
    }
}

impl ConnectorTls {
    /// Reads the files.
    pub fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = self.verifier(provider.signature_verification_algorithms)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(Version::and_later(self.min_version))
            .map_err(Error::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match pem::pair(&self.cert, &self.key)? {
            Some((cert, key)) => builder
                .with_client_auth_cert(
                    own_chain(cert)?,
                    unlocked_key(key, self.key_passphrase.as_ref())?,
                )
                .map_err(|error| unusable(cert, error))?,
            None => builder.with_no_client_auth(),
        };
        // A Fluentd that checks clients' certificates fails a handshake that offers a session.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    fn verifier(&self, algorithms: WebPkiSupportedAlgorithms) -> Result<Verifier> {
        let (mut roots, mut named) = (RootCertStore::empty(), Vec::new());
        for file in &self.ca {
            if !self.verify {
                return Err(file.span.error("`ca` has no effect with `verify: false`"));
            }
            for certificate in certificates(file)? {
                roots.add(certificate.clone()).map_err(|error| unusable(file, error))?;
                named.push(certificate);
            }
        }
        // Anyone can get a certificate from a public authority, for some name.
        if self.verify && (self.verify_name || named.is_empty()) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let roots = self.verify.then_some(roots);
        Ok(Verifier { roots, named, checks_name: self.verify_name, algorithms })
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without them, any certificate will do.
    roots: Option<RootCertStore>,
    /// A server that shows one of these very certificates is the one that was meant. Most that
    /// sign themselves call themselves authorities, and would fail as the end of a chain.
    named: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some(roots) = self.roots.as_ref().filter(|_| !self.named.contains(shown)) {
            let (shown, algorithms) = (ParsedCertificate::try_from(shown)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&shown, roots, chain, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&shown, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.if_checking(|| {
            crypto::verify_tls12_signature(message, shown, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.if_checking(|| {
            crypto::verify_tls13_signature(message, shown, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Where any certificate will do, its signature proves nothing, and an old form cannot be read.
    fn if_checking(
        &self,
        check: impl FnOnce() -> Verified<HandshakeSignatureValid>,
    ) -> Verified<HandshakeSignatureValid> {
        if self.roots.is_some() { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
