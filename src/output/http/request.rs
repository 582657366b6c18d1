//! One request, and what its reply means.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::target::Target;
use crate::net::http_client::{HttpClient, Reply};
use crate::output::aws::Signer;
use crate::output::{Cause, Compress};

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
    pub compression: Compress,
    pub signer: Option<Signer>,
    pub idempotency_header: Option<HeaderName>,
    pub retry_statuses: Vec<u16>,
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
        let mut headers = self.client.headers().clone();
        headers.extend(target.headers.clone());
        headers.extend(own_headers);
        let body = self.compression.encode_request(body);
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
                self.judge(&reply, target)
            }
            Err(failure) if failure.is_connect => {
                Judgement::Unreachable(Cause::of_request(failure))
            }
            Err(failure) => Judgement::Later(Cause::of_request(failure), None),
        }
    }

    fn judge(&self, reply: &Reply, target: &Target) -> Judgement {
        let Reply { status, retry_after, .. } = *reply;
        let quoting = |reason| Cause::new(reason, self.client.quote(reply));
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
