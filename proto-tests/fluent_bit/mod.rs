//! Fluent Bit's files.

pub mod differential;
mod groups;
mod loading;
mod log_to_metrics;
mod lua;
