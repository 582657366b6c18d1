//! The OTLP/HTTP input.

mod documents;
mod replies;
