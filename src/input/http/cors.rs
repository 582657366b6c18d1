//! Which pages a browser may send records from.

use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::input::request;
use crate::net::http::Response;
use crate::settings::{Result, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    /// Each may hold one `*`. Unless one is just `*`, a request without a listed `Origin` is
    /// refused.
    origins: Vec<String>,
    /// Lets browsers send their credentials.
    #[serde(default)]
    credentials: bool,
}

impl Cors {
    pub fn checked(Spanned { value: cors, span }: Spanned<Self>) -> Result<Self> {
        if cors.credentials && cors.is_open() {
            return Err(
                span.error("credentials cannot be allowed from every origin; name the origins")
            );
        }
        Ok(cors)
    }

    fn is_open(&self) -> bool {
        self.origins.iter().any(|origin| origin == "*")
    }

    /// The value of `Access-Control-Allow-Origin`.
    fn allowed_origin(&self, request: &HeaderMap) -> Option<HeaderValue> {
        if self.is_open() {
            return Some(HeaderValue::from_static("*"));
        }
        let origin = request.get(header::ORIGIN)?;
        let text = origin.to_str().ok()?;
        let fits = |pattern: &String| match pattern.split_once('*') {
            Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => pattern == text,
        };
        self.origins.iter().any(fits).then(|| origin.clone())
    }

    pub fn allows(&self, request: &HeaderMap) -> bool {
        self.allowed_origin(request).is_some()
    }

    /// The answer to `OPTIONS`, if what it asks for is allowed.
    pub fn preflight(&self, request: &HeaderMap) -> Option<Response> {
        let wants_post = request::header(request, header::ACCESS_CONTROL_REQUEST_METHOD) == "POST";
        (wants_post && self.allows(request)).then(|| {
            let mut response = super::reply::empty(StatusCode::OK);
            let wanted = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
            response.headers_mut().extend([
                (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST")),
                (
                    header::ACCESS_CONTROL_ALLOW_HEADERS,
                    wanted.unwrap_or(HeaderValue::from_static("")),
                ),
            ]);
            response
        })
    }

    pub fn add_headers(&self, request: &HeaderMap, response: &mut HeaderMap) {
        let Some(origin) = self.allowed_origin(request) else { return };
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.credentials {
            response
                .insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }
}
