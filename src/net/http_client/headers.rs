//! The headers that settings give, and those that a reply has.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::settings::{Error, Pairs, Result, Secret, Spanned};

/// They describe the body, which only the output knows.
const BODY_HEADERS: [&str; 3] = ["content-length", "content-encoding", "transfer-encoding"];

type HeaderSettings = Pairs<Spanned<String>, Secret>;

pub fn parse_headers(settings: Option<&HeaderSettings>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in settings.iter().flat_map(|pairs| &pairs.0) {
        let known = header_name(name)?;
        headers.insert(known, secret_header(value.expose()).map_err(|error| error.at(&name.span))?);
    }
    Ok(headers)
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
