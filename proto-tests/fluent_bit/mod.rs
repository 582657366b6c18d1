//! Fluent Bit's files.

mod differential;
mod log_to_metrics;
mod lua;
