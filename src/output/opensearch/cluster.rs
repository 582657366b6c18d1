//! The nodes of a cluster. Requests go to them in turn, and a node that fails sits out for a while.
//!
//! A name is resolved for each new connection only, and an address that it no longer has may go
//! silent without closing any. So a node gets new connections after a failure, and every minute.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use bytes::Bytes;
use opensearch::auth::{ClientCertificate, Credentials};
use opensearch::cert::{Certificate, CertificateValidation};
use opensearch::http::headers::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use opensearch::http::transport::{SingleNodeConnectionPool, Transport, TransportBuilder};
use opensearch::http::{Method, StatusCode, Url};
use parking_lot::Mutex;

use super::Settings;
use crate::net::ClientTls;
use crate::output::Cause;
use crate::settings::{Error, Result, Secret, Spanned};

const SIT_OUT: Duration = Duration::from_secs(15);
const RECONNECT_EVERY: Duration = Duration::from_secs(60);

pub struct Cluster {
    nodes: Vec<Node>,
    turn: AtomicUsize,
    tls: ClientTls,
    authorization: Option<HeaderValue>,
    pub timeout: Duration,
}

struct Node {
    /// Scheme, host and port, which are safe to log.
    origin: String,
    url: Url,
    /// With the time at which it was made.
    transport: Mutex<(Transport, Instant)>,
    failed_at: Mutex<Option<Instant>>,
}

pub struct Reply {
    pub origin: String,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Bytes,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Result<Self> {
        let timeout = settings.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0);
        let urls: Vec<_> = settings.urls.iter().map(parse_url).collect::<Result<_>>()?;
        if urls.is_empty() {
            return Err(Error::new("`urls` needs at least one URL"));
        }
        if let Some(tls) =
            settings.tls.as_ref().filter(|_| urls.iter().any(|url| url.scheme() == "http"))
        {
            return Err(tls.span.error("`tls` has no effect on an http:// URL; write https://"));
        }
        let tls = settings.tls.as_ref().map(|tls| tls.value.clone()).unwrap_or_default();
        let authorization = match (&settings.username, &settings.password) {
            (Some(user), Some(password)) => Some(basic_auth(user, password)),
            (None, None) => None,
            _ => return Err(Error::new("`username` and `password` go together")),
        };
        let nodes = urls.into_iter().map(|url| {
            let origin = url.origin().ascii_serialization();
            let transport = transport(url.clone(), &tls, authorization.clone(), timeout)?;
            let transport = Mutex::new((transport, Instant::now()));
            Ok(Node { origin, url, transport, failed_at: Mutex::new(None) })
        });
        let nodes = nodes.collect::<Result<_>>()?;
        Ok(Self { nodes, turn: AtomicUsize::new(0), tls, authorization, timeout })
    }

    fn transport_to(&self, node: &Node) -> Transport {
        let (current, made) = &mut *node.transport.lock();
        if made.elapsed() >= RECONNECT_EVERY || *node.failed_at.lock() > Some(*made) {
            *made = Instant::now();
            match transport(node.url.clone(), &self.tls, self.authorization.clone(), self.timeout) {
                Ok(fresh) => *current = fresh,
                Err(error) => {
                    tracing::warn!(%error, "the TLS files that were read earlier stay in use")
                }
            }
        }
        current.clone()
    }

    /// The next node in good standing, or else the one whose failure is the longest ago.
    fn pick(&self) -> &Node {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let in_turn =
            self.nodes.iter().cycle().skip(turn % self.nodes.len()).take(self.nodes.len());
        in_turn
            .min_by_key(|node| node.failed_at.lock().filter(|at| at.elapsed() < SIT_OUT))
            .expect("at least one node")
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(HeaderName, &'static str)],
        body: Option<Bytes>,
    ) -> std::result::Result<Reply, Cause> {
        let node = self.pick();
        let transport = self.transport_to(node);
        let headers: HeaderMap = headers
            .iter()
            .map(|(name, value)| (name.clone(), HeaderValue::from_static(value)))
            .collect();
        let exchange = async {
            let response = transport.send(method, path, headers, None::<&()>, body, None).await?;
            let retry_after = response
                .headers()
                .get("retry-after")
                .and_then(|value| parse_retry_after(value.to_str().ok()?));
            Ok::<_, opensearch::Error>(Reply {
                origin: node.origin.clone(),
                status: response.status_code(),
                retry_after,
                body: response.bytes().await?,
            })
        };
        let reply = exchange.await;
        let healthy = reply.as_ref().is_ok_and(|reply| !reply.status.is_server_error());
        *node.failed_at.lock() = (!healthy).then(Instant::now);
        reply.map_err(|error| {
            Cause::new(
                if error.is_timeout() { Cause::TIMEOUT } else { "connection" },
                format!("{}: {}", node.origin, root_cause(&error)),
            )
        })
    }
}

fn parse_url(text: &Spanned<Secret>) -> Result<Url> {
    // The URL is not repeated, because it may hold a password.
    Url::parse(text.value.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
        .ok_or_else(|| text.span.error("expected a URL such as https://opensearch:9200"))
}

fn basic_auth(user: &Secret, password: &Secret) -> HeaderValue {
    let pair = base64::engine::general_purpose::STANDARD.encode(format!(
        "{}:{}",
        user.expose(),
        password.expose()
    ));
    let mut value =
        HeaderValue::try_from(format!("Basic {pair}")).expect("Base64 is a valid header");
    value.set_sensitive(true);
    value
}

fn transport(
    url: Url,
    tls: &ClientTls,
    authorization: Option<HeaderValue>,
    timeout: Duration,
) -> Result<Transport> {
    let unusable = |error: &dyn std::error::Error| {
        Error::new(format!("cannot set up TLS: {}", root_cause(error)))
    };
    let validation = match tls.authorities()? {
        Some(pem) => CertificateValidation::Full(
            Certificate::from_pem(&pem).map_err(|error| unusable(&error))?,
        ),
        // Plain HTTP must also work where the system has no authorities to load.
        None if !tls.verify || url.scheme() == "http" => CertificateValidation::None,
        None => CertificateValidation::Default,
    };
    let mut builder = TransportBuilder::new(SingleNodeConnectionPool::new(url))
        .disable_proxy()
        .timeout(timeout)
        .cert_validation(validation);
    if let Some(pem) = tls.identity()? {
        builder = builder.auth(Credentials::Certificate(ClientCertificate::Pem(pem)));
    }
    // The client takes one kind of credentials, so a password goes in as a header.
    if let Some(authorization) = authorization {
        builder = builder.header(AUTHORIZATION, authorization);
    }
    builder.build().map_err(|error| unusable(&error))
}

/// The outer errors repeat the URL; the innermost says what happened.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    #[expect(deprecated, reason = "the client's BuildError implements only `cause`")]
    while let Some(cause) = error.cause() {
        error = cause;
    }
    error.to_string()
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        until.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
