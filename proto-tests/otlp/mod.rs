//! The OTLP/HTTP input.

mod documents;
mod limits;
mod replies;
