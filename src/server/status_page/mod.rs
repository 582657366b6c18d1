//! The status page. Its files are in the binary, and it asks for nothing but an [`Overview`].

use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde_json::json;

use super::Overview;
use super::endpoints::JSON;
use super::status::Status;
use crate::net::http::{Response, response};

pub const FIGURES: &str = "/status.json";
/// More than the page lists, so that a stream on its way up already has a rate.
const STREAMS: usize = 30;

/// Without trusted types, no script of the page can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn file(path: &str) -> Option<Response> {
    let (kind, content) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/status/page.css" => ("text/css; charset=utf-8", include_str!("page.css")),
        "/status/icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        "/status/page.js" => (SCRIPT, include_str!("page.js")),
        "/status/diagram.js" => (SCRIPT, include_str!("diagram.js")),
        "/status/rates.js" => (SCRIPT, include_str!("rates.js")),
        "/status/streams.js" => (SCRIPT, include_str!("streams.js")),
        "/status/text.js" => (SCRIPT, include_str!("text.js")),
        _ => return None,
    };
    Some(guarded(response(StatusCode::OK, kind, content)))
}

/// This reads the disk.
pub(super) fn figures(status: &Status) -> Response {
    let mut figures = json!(Overview::of(status, STREAMS));
    figures["version"] = env!("CARGO_PKG_VERSION").into();
    guarded(response(StatusCode::OK, JSON, figures.to_string()))
}

fn guarded(mut page: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    page.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    page
}
