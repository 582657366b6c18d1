//! Which client certificates a server takes.
//!
//! `rustls` decides, but refuses two kinds that OpenSSL's plainest commands make and its servers take.
//! Those pass too, within their dates, and only from a client that proves it has their key:
//!
//! - One of the trusted certificates itself. Whoever has its key could issue any other.
//! - One of version 1 that a trusted authority without name constraints has signed directly.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::pem::{certificates, unusable};
use super::x509::Parts;
use crate::settings::{self, FilePath};

#[derive(Debug)]
pub struct ClientTrust {
    usual: Arc<dyn ClientCertVerifier>,
    /// Those without name constraints.
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientTrust {
    pub fn new(file: &FilePath, provider: Arc<CryptoProvider>) -> settings::Result<Self> {
        let (mut roots, mut trusted) = (RootCertStore::empty(), Vec::new());
        for certificate in certificates(file)? {
            roots.add(certificate.clone()).map_err(|error| unusable(file, error))?;
            let is_free = roots.roots.last().is_some_and(|root| root.name_constraints.is_none());
            trusted.extend(is_free.then_some(certificate));
        }
        let algorithms = provider.signature_verification_algorithms;
        let usual = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build();
        Ok(Self { usual: usual.map_err(|error| unusable(file, error))?, trusted, algorithms })
    }

    fn has_issued(&self, shown: &Parts) -> bool {
        let authorities = self.trusted.iter().filter_map(|authority| Parts::read(authority));
        authorities.filter(|authority| authority.subject == shown.issuer).any(|authority| {
            self.algorithms.all.iter().any(|algorithm| {
                *algorithm.signature_alg_id() == shown.algorithm
                    && authority.has_signed(*algorithm, &shown.signed, &shown.signature)
            })
        })
    }
}

fn of_version_one(certificate: &[u8]) -> Option<Parts> {
    Parts::read(certificate).filter(|parts| parts.is_version_one)
}

impl ClientCertVerifier for ClientTrust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.usual.verify_client_cert(shown, chain, now).or_else(|error| {
            let is_trusted = self.trusted.contains(shown);
            let parts = Parts::read(shown).filter(|parts| is_trusted || parts.is_version_one);
            match parts.ok_or(error)? {
                parts if !is_trusted && !self.has_issued(&parts) => {
                    Err(CertificateError::UnknownIssuer.into())
                }
                parts if !parts.is_valid_at(now) => Err(CertificateError::Expired.into()),
                _ => Ok(ClientCertVerified::assertion()),
            }
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(parts) = of_version_one(shown) else {
            return self.usual.verify_tls12_signature(message, shown, proof);
        };
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == proof.scheme);
        let is_genuine = schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| parts.has_signed(*algorithm, message, proof.signature()));
        is_genuine
            .then(HandshakeSignatureValid::assertion)
            .ok_or_else(|| CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match of_version_one(shown) {
            Some(parts) => crypto::verify_tls13_signature_with_raw_key(
                message,
                &parts.key_info.into(),
                proof,
                &self.algorithms,
            ),
            None => self.usual.verify_tls13_signature(message, shown, proof),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
