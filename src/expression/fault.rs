//! Why an expression gave no value.

use std::fmt::Display;

pub const ARGUMENT: &str = "ArgumentError";
pub const FLOAT_DOMAIN: &str = "FloatDomainError";
pub const INDEX: &str = "IndexError";
pub const INVALID_URI: &str = "URI::InvalidURIError";
pub const JSON_GENERATOR: &str = "JSON::GeneratorError";
pub const JSON_PARSER: &str = "JSON::ParserError";
pub const KEY: &str = "KeyError";
pub const NO_METHOD: &str = "NoMethodError";
pub const RUNTIME: &str = "RuntimeError";
pub const TYPE: &str = "TypeError";
pub const ZERO_DIVISION: &str = "ZeroDivisionError";

/// Those that `rescue` can name. None of them has a subclass that is raised here.
pub const EXCEPTIONS: [&str; 10] = [
    ARGUMENT,
    FLOAT_DOMAIN,
    INVALID_URI,
    JSON_GENERATOR,
    JSON_PARSER,
    KEY,
    NO_METHOD,
    RUNTIME,
    TYPE,
    ZERO_DIVISION,
];

pub type Outcome<T> = Result<T, Box<Fault>>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Ruby raises it too. Only this kind can be rescued.
    #[error("{message} ({class})")]
    Raised { class: &'static str, message: String },
    /// Ruby might have an answer, and a made-up one would be wrong.
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("{0}")]
    Limit(String),
    /// On its way to the block that it ends.
    #[error("`next` is outside a block")]
    Next,
}

#[cold]
pub fn raise<T>(class: &'static str, message: impl Display) -> Outcome<T> {
    Err(Box::new(Fault::Raised { class, message: message.to_string() }))
}

#[cold]
pub fn unsupported<T>(what: impl Display) -> Outcome<T> {
    Err(Box::new(Fault::Unsupported(what.to_string())))
}

#[cold]
pub fn over_limit<T>(message: impl Display) -> Outcome<T> {
    Err(Box::new(Fault::Limit(message.to_string())))
}
