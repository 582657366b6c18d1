//! Fluentd's files, flags and metrics.

mod command_line;
pub mod differential;
mod failures;
mod filters;
mod loading;
mod log_to_metrics;
mod monitoring;
mod search;
