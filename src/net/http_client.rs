//! Sends bodies. It follows no redirect, since that could carry the credentials elsewhere, and
//! uses no proxy but the one that it is given.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Proxy, StatusCode, Url};

use super::{ConnectorTls, Renewing, failure_in_words, root_cause};
use crate::settings::{Error, Pairs, Result, Secret, Spanned};

/// Of a reply's body, which only ever explains a status.
const KEPT_BYTES: usize = 2048;
const BODY_PATIENCE: Duration = Duration::from_secs(1);

/// They describe the body, which only the output knows.
const BODY_HEADERS: [&str; 3] = ["content-length", "content-encoding", "transfer-encoding"];

pub type HeaderSettings = Pairs<Spanned<String>, Secret>;

pub struct Endpoint {
    pub url: Url,
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    pub bearer_token: Option<Spanned<Secret>>,
    pub headers: Option<HeaderSettings>,
    pub tls: Option<Spanned<ConnectorTls>>,
    pub proxy: Option<Url>,
    pub timeout: Duration,
    pub connect_timeout: Option<Duration>,
}

pub struct HttpClient {
    url: Url,
    client: Renewing<Client>,
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// The start of the body.
    pub text: String,
}

pub struct Failure {
    pub is_timeout: bool,
    /// No connection was made.
    pub is_connect: bool,
    pub detail: String,
}

impl Endpoint {
    pub fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        add_headers(self.headers.as_ref(), &mut headers)?;
        let authorization = match (&self.username, &self.password, &self.bearer_token) {
            (None, None, None) => return Ok(headers),
            (Some(user), password, None) => {
                let password = password.as_ref().map_or("", Secret::expose);
                format!("Basic {}", basic(user.expose(), password))
            }
            (None, None, Some(token)) => format!("Bearer {}", token.value.expose()),
            (None, Some(_), _) => return Err(Error::new("`password` needs `username`")),
            (Some(_), _, Some(token)) => {
                return Err(token.span.error("give either `bearer_token` or `username`"));
            }
        };
        headers.insert(AUTHORIZATION, secret_header(&authorization)?);
        Ok(headers)
    }
}

impl HttpClient {
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let headers = endpoint.headers()?;
        let Endpoint { url, tls, proxy, timeout, connect_timeout, .. } = endpoint;
        let tls = match tls {
            Some(tls) if url.scheme() == "http" => {
                return Err(tls
                    .span
                    .error("`tls` has no effect on an http:// URL; write https://"));
            }
            tls => (url.scheme() == "https").then(|| tls.map(|tls| tls.value).unwrap_or_default()),
        };
        let client = Renewing::new(move || {
            let mut builder = Client::builder()
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .timeout(timeout)
                .user_agent(concat!("logweir/", env!("CARGO_PKG_VERSION")))
                .default_headers(headers.clone());
            if let Some(timeout) = connect_timeout {
                builder = builder.connect_timeout(timeout);
            }
            if let Some(url) = proxy.clone() {
                builder =
                    builder.proxy(Proxy::all(url).map_err(|error| Error::new(root_cause(&error)))?);
            }
            let builder = match &tls {
                Some(tls) => builder.tls_backend_preconfigured(tls.config()?),
                // Plain HTTP must also work where the system has no authorities to load.
                None => builder.tls_certs_only([]),
            };
            builder.build().map_err(|error| Error::new(root_cause(&error)))
        })?;
        Ok(Self { url, client })
    }

    /// Scheme, host and port, which are safe to log.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub async fn post(
        &self,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> std::result::Result<Reply, Failure> {
        self.send(Method::POST, self.url.clone(), headers, body).await
    }

    /// `url` gets the credentials, and has the scheme of the client's own.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> std::result::Result<Reply, Failure> {
        let origin = url.origin().ascii_serialization();
        let request = self.client.get().request(method, url).headers(headers).body(body);
        let sent = request.send().await;
        if !sent.as_ref().is_ok_and(|reply| !reply.status().is_server_error()) {
            self.client.note_failure();
        }
        let mut response = sent.map_err(|error| Failure {
            is_timeout: error.is_timeout(),
            is_connect: error.is_connect(),
            detail: format!("{origin}: {}", failure_in_words(&error.without_url())),
        })?;
        let mut start = Vec::new();
        let deadline = tokio::time::Instant::now() + BODY_PATIENCE;
        while start.len() < KEPT_BYTES
            && let Ok(Ok(Some(bytes))) = tokio::time::timeout_at(deadline, response.chunk()).await
        {
            start.extend(bytes.iter().take(KEPT_BYTES - start.len()));
        }
        let retry_after = response.headers().get(RETRY_AFTER);
        Ok(Reply {
            status: response.status(),
            retry_after: retry_after.and_then(|value| parse_retry_after(value.to_str().ok()?)),
            text: String::from_utf8_lossy(&start).trim().to_owned(),
        })
    }
}

/// The URL is not repeated in the error, because it may hold a password.
pub fn parse_url(text: &Spanned<Secret>, example: &str) -> Result<Url> {
    Url::parse(text.value.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| text.span.error(format!("expected a URL such as {example}")))
}

pub fn add_headers(settings: Option<&HeaderSettings>, headers: &mut HeaderMap) -> Result<()> {
    for (name, value) in settings.iter().flat_map(|pairs| &pairs.0) {
        let known = header_name(name)?;
        headers.insert(known, secret_header(value.expose()).map_err(|error| error.at(&name.span))?);
    }
    Ok(())
}

/// `None` for a name that is invalid, or that describes the body.
pub fn parse_header_name(name: &[u8]) -> Option<HeaderName> {
    HeaderName::from_bytes(name).ok().filter(|name| !BODY_HEADERS.contains(&name.as_str()))
}

pub fn header_name(name: &Spanned<String>) -> Result<HeaderName> {
    parse_header_name(name.value.as_bytes())
        .ok_or_else(|| name.span.error("a header cannot have this name"))
}

/// What follows `Basic`.
pub fn basic(user: &str, password: &str) -> String {
    BASE64.encode(format!("{user}:{password}"))
}

pub fn secret_header(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Error::new("a header's value cannot hold control characters"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub fn parse_retry_after(text: &str) -> Option<Duration> {
    text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        until.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
