//! Fluent Bit's files.

mod differential;
mod groups;
mod loading;
mod log_to_metrics;
mod lua;
