//! Sends bodies. It follows no redirect, since that could carry the credentials elsewhere, and
//! uses no proxy but the one that it is given.

mod headers;
mod secrets;

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Method, Proxy, StatusCode, Url};

use self::headers::basic;
pub use self::headers::{
    header_name, parse_header_name, parse_headers, parse_retry_after, secret_header,
};
use self::secrets::Secrets;
use super::{ConnectorTls, Renewing, failure_in_words, root_cause};
use crate::settings::{Error, Result, Secret, Spanned};

/// Of a reply's body, which only ever explains a status.
const KEPT_BYTES: usize = 2048;
const BODY_PATIENCE: Duration = Duration::from_secs(1);

pub struct Endpoint {
    pub url: Url,
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    pub bearer_token: Option<Spanned<Secret>>,
    pub headers: HeaderMap,
    /// What the headers of single requests may hold that is as secret as these.
    pub other_secrets: Vec<String>,
    pub tls: Option<Spanned<ConnectorTls>>,
    pub proxy: Option<Url>,
    pub timeout: Duration,
    pub connect_timeout: Option<Duration>,
}

pub struct HttpClient {
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
    client: Renewing<Client>,
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// The start of the body, which [`HttpClient::quote`] gives.
    text: String,
}

pub struct Failure {
    pub is_timeout: bool,
    /// No connection was made.
    pub is_connect: bool,
    pub detail: String,
}

impl Reply {
    pub fn mentions(&self, text: &str) -> bool {
        self.text.contains(text)
    }
}

impl Endpoint {
    fn all_headers(&self) -> Result<HeaderMap> {
        let mut headers = self.headers.clone();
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
        let headers = endpoint.all_headers()?;
        let (secrets, defaults) = (Secrets::new(&endpoint, &headers), headers.clone());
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
                .default_headers(defaults.clone());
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
        Ok(Self { url, headers, secrets, client })
    }

    /// Scheme, host and port, which are safe to log.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Those of every request, with the credentials.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// A reply may repeat records, so this is for dead letters and never for the log.
    pub fn quote(&self, reply: &Reply) -> String {
        format!("{}: {}", reply.status.as_u16(), self.hide_secrets(&reply.text))
    }

    pub fn hide_secrets(&self, text: &str) -> String {
        self.secrets.hide_in(text)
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

/// Text as one segment of a path, or as a value in a query. A segment must not be `.` or `..`.
pub fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// The URL is not repeated in the error, because it may hold a password.
pub fn parse_url(text: &Spanned<Secret>, example: &str) -> Result<Url> {
    Url::parse(text.value.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| text.span.error(format!("expected a URL such as {example}")))
}
