//! The answers of OTLP/HTTP. Clients retry only 429, 502, 503 and 504, so whatever may pass is a
//! 503, and nothing is ever a 500.

use hyper::StatusCode;
use serde_json::json;

use crate::codec::otlp::{self, DecodeError};
use crate::input::request::{Fault, with_advice};
use crate::net::http::{Response, response};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("only {} is served here", super::PATH)]
    NotFound,
    #[error("only POST is allowed")]
    Method,
    #[error("the Content-Type must be application/x-protobuf or application/json")]
    ContentType,
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
    #[error(transparent)]
    Request(#[from] Fault),
}

impl Refusal {
    /// The HTTP status, the gRPC code for the body, and a word for the metric.
    fn codes(&self) -> (StatusCode, u8, &'static str) {
        match self {
            Self::NotFound => (StatusCode::NOT_FOUND, 5, "not_found"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, 12, "not_found"),
            Self::ContentType => (StatusCode::UNSUPPORTED_MEDIA_TYPE, 3, "undecodable"),
            // A smaller request would not help, so these are not a 413.
            Self::Undecodable(DecodeError::GroupTooLarge(_)) => {
                (StatusCode::BAD_REQUEST, 3, "too_large")
            }
            Self::Undecodable(DecodeError::TooDeep) => (StatusCode::BAD_REQUEST, 3, "too_deep"),
            Self::Undecodable(_) => (StatusCode::BAD_REQUEST, 3, "undecodable"),
            Self::Request(fault) => {
                let (status, reason) = fault.codes();
                let code = match status {
                    StatusCode::UNAUTHORIZED => 16,
                    StatusCode::PAYLOAD_TOO_LARGE => 8,
                    StatusCode::SERVICE_UNAVAILABLE => 14,
                    _ => 3,
                };
                (status, code, reason)
            }
        }
    }

    pub fn reason(&self) -> &'static str {
        self.codes().2
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Protobuf,
    Json,
}

impl Format {
    pub fn of(content_type: &str) -> Option<Self> {
        match content_type.split(';').next()?.trim().to_ascii_lowercase().as_str() {
            "application/x-protobuf" | "application/protobuf" => Some(Self::Protobuf),
            "application/json" => Some(Self::Json),
            _ => None,
        }
    }

    pub fn success(self, rejected: u64) -> Response {
        const WHY: &str =
            "records that are malformed, too large or too deep were kept as dead letters";
        if rejected == 0 {
            return self.respond(StatusCode::OK, Vec::new(), &json!({}));
        }
        let partial = json!({ "partialSuccess": { "rejectedLogRecords": rejected.to_string(), "errorMessage": WHY } });
        self.respond(StatusCode::OK, otlp::partial_success_message(rejected, WHY), &partial)
    }

    pub fn refusal(self, refusal: &Refusal) -> Response {
        let ((status, code, _), message) = (refusal.codes(), refusal.to_string());
        with_advice(self.respond(
            status,
            otlp::status_message(code, &message),
            &json!({ "code": code, "message": message }),
        ))
    }

    fn respond(self, status: StatusCode, protobuf: Vec<u8>, json: &serde_json::Value) -> Response {
        match self {
            Self::Protobuf => response(status, "application/x-protobuf", protobuf),
            Self::Json => response(status, "application/json", json.to_string()),
        }
    }
}
