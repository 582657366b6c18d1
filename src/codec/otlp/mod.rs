//! OTLP log requests, transcoded straight into MessagePack in the shape that Fluent Bit gives its
//! Lua filters. JSON is first turned into protobuf, so that shape is written down once.

mod json;
mod logs;
mod wire;

pub use json::to_protobuf;
pub use logs::{Group, LogRecord, Visitor, read_request};
pub use wire::{partial_success_message, status_message};

/// What is wrong with a request. It names fields, and never quotes their values.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the body is not protobuf: {0}")]
    Protobuf(&'static str),
    #[error("the body is not JSON: {0}")]
    Json(String),
    #[error("`{field}` must be {expected}")]
    Field { field: &'static str, expected: &'static str },
    #[error("a value nests deeper than {} levels", crate::event::msgpack::MAX_DEPTH)]
    TooDeep,
    #[error("a resource and its scope take more than {0} bytes")]
    GroupTooLarge(usize),
}
