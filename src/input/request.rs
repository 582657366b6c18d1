//! What the HTTP inputs do with a request: the token, admission, and reading a body within limits.

use std::io;
use std::time::Duration;

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;
use tokio_util::io::StreamReader;

use crate::codec::Compression;
use crate::intake::{Arrival, Port, Source};
use crate::net::Peer;
use crate::net::http::Response;
use crate::resources::Resources;
use crate::settings::{self, Error, Secret, Size};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A short wait for room spares the client a retry when the buffer is draining.
const ADMISSION_WAIT: Duration = Duration::from_secs(1);
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// Why a request is refused, whatever its body means.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the bearer token is missing or wrong")]
    Unauthorized,
    #[error("the Content-Encoding must be gzip, deflate or zstd, or be left out")]
    ContentEncoding,
    #[error("the request is larger than max_request_size ({0} bytes)")]
    TooLarge(usize),
    #[error("the body cannot be unpacked: {0}")]
    Unpacking(io::Error),
    #[error("the buffer is full, or a quota slows the sender")]
    BufferFull,
    #[error("the body did not arrive whole")]
    Incomplete,
    #[error("the request could not be stored")]
    Unavailable,
}

impl Fault {
    /// The status, and a word for the metric. Whatever may pass is a 503, which clients retry.
    pub fn codes(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::ContentEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "undecodable"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Unpacking(_) => (StatusCode::BAD_REQUEST, "undecodable"),
            Self::BufferFull => (StatusCode::SERVICE_UNAVAILABLE, "buffer_full"),
            Self::Incomplete => (StatusCode::SERVICE_UNAVAILABLE, "cut_short"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        }
    }
}

/// Adds the header that tells a refused client what to do.
pub fn with_advice(mut response: Response) -> Response {
    let advice = match response.status() {
        StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST")),
        _ => None,
    };
    let advice = advice.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(advice);
    response
}

/// The setting `max_request_size`, in bytes.
pub fn size_limit(given: Option<Size>, usual: Size) -> settings::Result<usize> {
    let Some(size) = given else {
        return Ok(Resources::of_this_process().request_body(usual.bytes()));
    };
    if size.0 > Size::mib(1024).0 {
        return Err(Error::new("max_request_size can be 1GiB at most"));
    }
    Ok(size.bytes())
}

pub fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).map_or("", |value| value.to_str().unwrap_or("?"))
}

pub fn authorize(token: Option<&Secret>, headers: &HeaderMap) -> Result<(), Fault> {
    let Some(token) = token else { return Ok(()) };
    let given = header(headers, header::AUTHORIZATION)
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let genuine = given
        .is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(token.expose().as_bytes()).into());
    if genuine { Ok(()) } else { Err(Fault::Unauthorized) }
}

pub fn compression(headers: &HeaderMap) -> Result<Compression, Fault> {
    match header(headers, header::CONTENT_ENCODING).to_ascii_lowercase().as_str() {
        "" | "identity" | "none" => Ok(Compression::None),
        "gzip" | "x-gzip" => Ok(Compression::Gzip),
        "deflate" => Ok(Compression::Zlib),
        "zstd" => Ok(Compression::Zstd),
        _ => Err(Fault::ContentEncoding),
    }
}

/// Reads a body, once there is room for records of `tag`.
pub async fn receive(
    body: &mut Incoming,
    peer: Peer,
    tag: &str,
    max_bytes: usize,
    port: &Port,
) -> Result<Source, Fault> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(Fault::TooLarge(max_bytes));
    }
    if !port.admits(peer, tag) {
        let admission = tokio::time::timeout(ADMISSION_WAIT, port.admission(peer, tag));
        admission.await.map_err(|_| Fault::BufferFull)?;
    }
    let reading = tokio::time::timeout(BODY_TIMEOUT, read(body, max_bytes, port));
    reading.await.unwrap_or(Err(Fault::Incomplete))
}

async fn read(body: &mut Incoming, max_bytes: usize, port: &Port) -> Result<Source, Fault> {
    // One more byte, so that seeing the end takes no larger buffer.
    let expected = body.size_hint().lower() as usize + 1;
    let mut stream = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut inbox = port.inbox();
    loop {
        let arrival =
            inbox.read(&mut stream, expected, false).await.map_err(|_| Fault::Incomplete)?;
        let held = inbox.bytes().len();
        match arrival {
            _ if inbox.spilled() + held > max_bytes => return Err(Fault::TooLarge(max_bytes)),
            Arrival::Data => {}
            Arrival::Full => inbox.spill(held).await,
            Arrival::End => return Ok(inbox.take(held).await),
        }
    }
}

/// Before an answer that needs no body. A client that is still sending would see a reset in its place.
pub async fn discard(mut body: Incoming, headers: &HeaderMap, max_bytes: usize) {
    if !headers.contains_key(header::EXPECT) && body.size_hint().lower() <= 2 * max_bytes as u64 {
        let rest = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = tokio::time::timeout(DISCARD_TIME, rest).await;
    }
}
