//! The answers. None quotes the request.

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::TagError;
use crate::input::request::{Fault, with_advice};
use crate::net::http::{Response, response};
use crate::settings::{Result, Spanned};

/// One pixel.
const IMAGE: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\xff\0\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the origin or the method is not allowed by `cors`")]
    Origin,
    #[error("'json', 'ndjson' or 'msgpack' parameter is required")]
    NoRecords,
    #[error("{0}")]
    Undecodable(String),
    #[error("the query has more than {0} parameters")]
    LongQuery(usize),
    #[error(
        "with the fields that are added to each, the records are too large; send fewer at once"
    )]
    Swollen,
    #[error(transparent)]
    Tag(#[from] TagError),
    #[error(transparent)]
    Request(#[from] Fault),
}

impl Refusal {
    fn codes(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Origin => (StatusCode::FORBIDDEN, "unauthorized"),
            Self::NoRecords | Self::Undecodable(_) => (StatusCode::BAD_REQUEST, "undecodable"),
            Self::LongQuery(_) | Self::Tag(_) => (StatusCode::URI_TOO_LONG, "too_large"),
            Self::Swollen => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Request(fault) => fault.codes(),
        }
    }

    pub fn reason(&self) -> &'static str {
        self.codes().1
    }

    pub fn response(&self) -> Response {
        let status = self.codes().0;
        with_advice(response(status, "text/plain", format!("{status}\n{self}\n")))
    }
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
pub enum Reply {
    #[default]
    #[serde(rename = "200")]
    Ok,
    #[serde(rename = "201")]
    Created,
    #[serde(rename = "204")]
    NoContent,
    #[serde(rename = "image")]
    Image,
}

pub struct Success(Reply, HeaderMap);

impl Success {
    pub fn new(reply: Reply, headers: Vec<(Spanned<String>, Spanned<String>)>) -> Result<Self> {
        let headers = headers.into_iter().map(|(name, value)| {
            Ok((
                HeaderName::try_from(name.value).map_err(|error| name.span.error(error))?,
                HeaderValue::try_from(value.value).map_err(|error| value.span.error(error))?,
            ))
        });
        Ok(Self(reply, headers.collect::<Result<_>>()?))
    }

    pub fn response(&self) -> Response {
        let mut response = match self.0 {
            Reply::Ok => empty(StatusCode::OK),
            Reply::Created => empty(StatusCode::CREATED),
            Reply::NoContent => empty(StatusCode::NO_CONTENT),
            Reply::Image => response(StatusCode::OK, "image/gif; charset=utf-8", IMAGE),
        };
        response.headers_mut().extend(self.1.clone());
        response
    }
}

pub fn empty(status: StatusCode) -> Response {
    response(status, "text/plain", "")
}
