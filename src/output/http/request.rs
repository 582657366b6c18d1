//! One request, and what its reply means.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::target::Target;
use crate::net::http_client::{Endpoint, HttpClient, Reply};
use crate::output::aws::Signer;
use crate::output::compression::gzip;
use crate::output::{Cause, Compress};

/// Higher levels cost more than all the rest of a record's way, and save little.
const GZIP_LEVEL: u32 = 2;
const LONGEST_REST: Duration = Duration::from_secs(300);
/// Targets come from senders, so the memory of them is bounded.
const MAX_RESTS: usize = 10_000;

#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "HttpMethod")]
pub enum Method {
    #[default]
    Post,
    Put,
}

pub struct Requests {
    pub client: HttpClient,
    pub method: Method,
    pub headers: HeaderMap,
    pub compression: Compress,
    pub signer: Option<Signer>,
    pub idempotency_header: Option<HeaderName>,
    pub retry_statuses: Vec<u16>,
    pub secrets: Secrets,
    pub rests: Rests,
}

pub enum Judgement {
    Delivered,
    Refused(Cause),
    TooLarge(Cause),
    /// The target may take it later. With the pause that it asked for.
    Later(Cause, Option<Duration>),
    /// No target on this host would fare better now.
    Unreachable(Cause),
}

impl Requests {
    /// `own_headers` win over the target's, and those over the output's.
    pub async fn send(&self, target: &Target, own_headers: HeaderMap, body: Vec<u8>) -> Judgement {
        let mut headers = self.headers.clone();
        headers.extend(target.headers.clone());
        headers.extend(own_headers);
        let body = match self.compression {
            Compress::Gzip => gzip(&body, GZIP_LEVEL),
            other => other.encode(body),
        };
        let method = match self.method {
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
        };
        if let Some(signer) = &self.signer
            && let Err(cause) = signer.sign(&method, &target.url, &mut headers, &body).await
        {
            return Judgement::Unreachable(cause);
        }
        match self.client.send(method, target.url.clone(), headers, body).await {
            Ok(reply) => {
                if let (Some(signer), 401 | 403) = (&self.signer, reply.status.as_u16()) {
                    signer.doubt().await;
                }
                self.judge(reply, target)
            }
            Err(failure) => {
                let reason = if failure.is_timeout { Cause::TIMEOUT } else { "connection" };
                match Cause::new(reason, failure.detail) {
                    cause if failure.is_connect => Judgement::Unreachable(cause),
                    cause => Judgement::Later(cause, None),
                }
            }
        }
    }

    fn judge(&self, Reply { status, retry_after, text }: Reply, target: &Target) -> Judgement {
        // The reply may quote records, so it goes into dead letters and never into the log.
        let quoting = |reason| {
            Cause::new(reason, format!("{}: {}", status.as_u16(), self.secrets.hide_in(&text)))
        };
        let later = |reason, advice| {
            let origin = target.url.origin().ascii_serialization();
            let cause = Cause::new(reason, format!("{origin} answered {status}{advice}"));
            Judgement::Later(cause, retry_after)
        };
        match status.as_u16() {
            200..300 => Judgement::Delivered,
            300..400 => later("redirect", "; redirects are not followed, so give the final URL"),
            401 | 403 | 407 => later("unauthorized", ""),
            429 => later(Cause::OVERLOADED, ""),
            code if self.retry_statuses.contains(&code) => later("status", ""),
            413 => Judgement::TooLarge(quoting("too_large")),
            code @ 400..500 if code != 404 && code != 408 => Judgement::Refused(quoting("refused")),
            _ => later("status", ""),
        }
    }
}

/// What a reply might repeat of the request, and no dead letter may show. The longest come first.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// A shorter word of a URL or header is no credential, and hiding it would garble the reply.
    const SHORTEST_WORD: usize = 6;

    pub fn new<'t>(
        endpoint: &Endpoint,
        headers: &HeaderMap,
        more: impl Iterator<Item = &'t str>,
    ) -> Self {
        let values = headers.iter().filter(|(name, _)| *name != CONTENT_TYPE);
        let mut texts: Vec<String> = more.map(str::to_owned).collect();
        texts.extend(values.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into()));
        texts.extend(
            [endpoint.url.path(), endpoint.url.query().unwrap_or_default()].map(Into::into),
        );
        let words = texts.iter().flat_map(|text| text.split([' ', '/', '&', '=', ',', ';']));
        let mut secrets: Vec<String> =
            words.filter(|word| word.len() >= Self::SHORTEST_WORD).map(Into::into).collect();
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for url in endpoint.proxy.iter().chain([&endpoint.url]) {
            if let Some(password) = url.password().map(decoded) {
                secrets.push(crate::net::http_client::basic(&decoded(url.username()), &password));
                secrets.push(password);
            }
        }
        secrets.extend(secrets.iter().map(|word| decoded(word)).collect::<Vec<_>>());
        let given =
            endpoint.password.iter().chain(endpoint.bearer_token.iter().map(|it| &it.value));
        secrets.extend(given.map(|secret| secret.expose().to_owned()));
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// Until when targets have asked to be left alone, where the others must go on.
#[derive(Default)]
pub struct Rests(Mutex<HashMap<String, (Instant, &'static str)>>);

impl Rests {
    pub fn begin(&self, key: &str, length: Duration, cause: &Cause) {
        let (mut rests, now) = (self.0.lock(), Instant::now());
        if rests.len() >= MAX_RESTS {
            rests.clear();
        }
        rests.insert(key.to_owned(), (now + length.min(LONGEST_REST), cause.reason));
    }

    pub fn cause(&self, key: &str) -> Option<Cause> {
        let (until, reason) = *self.0.lock().get(key)?;
        (Instant::now() < until).then(|| Cause::new(reason, "a reply had Retry-After"))
    }
}
