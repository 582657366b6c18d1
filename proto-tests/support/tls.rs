//! A private certificate authority.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::http;
use super::server::folder_with;

/// The files `ca.pem`, and `.pem` and `.key` for a loopback `server` and a `client`.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let named = |name: &str| {
            let hosts = ["localhost", "127.0.0.1"].map(String::from);
            let mut params = CertificateParams::new(hosts).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut authority = named("test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let pki = Self(folder_with(&[("ca.pem", &issuer.pem())]));
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let certificate = named(name).signed_by(&key, &issuer).unwrap();
            std::fs::write(pki.path(&format!("{name}.pem")), certificate.pem()).unwrap();
            std::fs::write(pki.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        pki
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// An input's `tls`.
    pub fn input_settings(&self) -> Value {
        json!({ "cert": self.path("server.pem"), "key": self.path("server.key") })
    }

    /// An input's `tls` that demands a client certificate.
    pub fn mutual_input_settings(&self) -> Value {
        let mut settings = self.input_settings();
        settings["client_ca"] = json!(self.path("ca.pem"));
        settings
    }

    /// Trusts this authority, and shows the client certificate of `identity`.
    pub fn client(&self, identity: Option<&Self>) -> Arc<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots());
        Arc::new(match identity.map(|pki| pki.pair("client")) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        })
    }

    /// As [`Self::client`], for HTTP.
    pub fn http_client(&self, identity: Option<&Self>) -> http::Client {
        let certificate = |pki: &Self, file| [Certificate::from_pem(&pki.read(file)).unwrap()];
        let identity = identity.map(|pki| {
            let key = PrivateKey::from_pem(&pki.read("client.key")).unwrap();
            ClientCert::new_with_certs(&certificate(pki, "client.pem"), key)
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(RootCerts::new_with_certs(&certificate(self, "ca.pem")))
            .client_cert(identity);
        http::Client::with_tls(tls.build())
    }

    /// A server that demands a client certificate.
    pub fn mutual_server(&self) -> Arc<ServerConfig> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(self.roots()), provider());
        let (chain, key) = self.pair("server");
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap());
        Arc::new(builder.with_single_cert(chain, key).unwrap())
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&self.read("ca.pem")).unwrap()).unwrap();
        roots
    }

    fn pair(&self, name: &str) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (
            vec![CertificateDer::from_pem_slice(&self.read(&format!("{name}.pem"))).unwrap()],
            PrivateKeyDer::from_pem_slice(&self.read(&format!("{name}.key"))).unwrap(),
        )
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
