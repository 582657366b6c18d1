//! How requests prove who sends them, and the clients that carry them.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use opensearch::auth::{ClientCertificate, Credentials};
use opensearch::cert::{Certificate, CertificateValidation};
use opensearch::http::Url;
use opensearch::http::headers::{AUTHORIZATION, HeaderMap, HeaderValue};
use opensearch::http::transport::{SingleNodeConnectionPool, Transport, TransportBuilder};

use super::Settings;
use super::tls::ClientTls;
use crate::net::http_client::{parse_headers, secret_header};
use crate::net::root_cause;
use crate::net::tls::idle_authority;
use crate::output::aws::Signer;
use crate::settings::{Error, Result};

pub struct Access {
    verifies: bool,
    /// As PEM, like `identity`.
    authorities: Option<Vec<u8>>,
    identity: Option<Vec<u8>>,
    headers: HeaderMap,
    pub signer: Option<Signer>,
    pub timeout: Duration,
}

impl Access {
    pub fn new(settings: &Settings) -> Result<Self> {
        let tls: ClientTls = settings.tls.as_ref().map(|tls| tls.value.clone()).unwrap_or_default();
        let mut headers = HeaderMap::new();
        headers.extend(authorization(settings)?.map(|value| (AUTHORIZATION, value)));
        headers.extend(parse_headers(settings.headers.as_ref())?);
        if let Some(aws) = &settings.aws
            && (headers.contains_key(AUTHORIZATION) || tls.identity()?.is_some())
        {
            return Err(aws.span.error("`aws` goes with no password, key or client certificate"));
        }
        Ok(Self {
            verifies: tls.verify,
            authorities: tls.authorities()?,
            identity: tls.identity()?,
            headers,
            signer: settings.aws.as_ref().map(Signer::new).transpose()?,
            timeout: settings.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0),
        })
    }

    pub fn transport(&self, url: &Url) -> Result<Transport> {
        let unusable = |error: &dyn std::error::Error| {
            Error::new(format!("cannot set up TLS: {}", root_cause(error)))
        };
        let also_trusting = |authorities: std::result::Result<_, opensearch::Error>| {
            authorities.map(CertificateValidation::Full).map_err(|error| unusable(&error))
        };
        let validation = match &self.authorities {
            Some(pem) => also_trusting(Certificate::from_pem(pem))?,
            None if !self.verifies => CertificateValidation::None,
            // A redirect may lead to TLS. The client cannot be built with no authority at all,
            // and plain HTTP must also work where the system has none.
            None if url.scheme() == "http" => {
                also_trusting(Certificate::from_der(&idle_authority().map_err(Error::new)?))?
            }
            None => CertificateValidation::Default,
        };
        // The client takes one kind of credentials, so a password goes in as a header.
        let mut builder = TransportBuilder::new(SingleNodeConnectionPool::new(url.clone()))
            .disable_proxy()
            .timeout(self.timeout)
            .cert_validation(validation)
            .headers(self.headers.clone());
        if let Some(pem) = self.identity.clone() {
            builder = builder.auth(Credentials::Certificate(ClientCertificate::Pem(pem)));
        }
        if let Some(signer) = &self.signer {
            builder = signer.apply(builder);
        }
        builder.build().map_err(|error| unusable(&error))
    }
}

fn authorization(settings: &Settings) -> Result<Option<HeaderValue>> {
    let pair = match (&settings.username, &settings.password) {
        (Some(user), Some(password)) => Some(format!("{}:{}", user.expose(), password.expose())),
        (None, None) => None,
        _ => return Err(Error::new("`username` and `password` go together")),
    };
    let text = match (pair, &settings.basic_auth, &settings.api_key) {
        (None, None, None) => return Ok(None),
        (Some(pair), None, None) => format!("Basic {}", BASE64.encode(pair)),
        (None, Some(pair), None) if !pair.value.expose().contains(':') => {
            return Err(pair.span.error("expected a user, a colon and a password"));
        }
        (None, Some(pair), None) => format!("Basic {}", BASE64.encode(pair.value.expose())),
        (None, None, Some(key)) => match key.value.expose() {
            plain if plain.contains(':') => format!("ApiKey {}", BASE64.encode(plain)),
            encoded => format!("ApiKey {encoded}"),
        },
        _ => return Err(Error::new("give only one of `username`, `basic_auth` and `api_key`")),
    };
    secret_header(&text).map(Some)
}
