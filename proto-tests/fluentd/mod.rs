//! Fluentd's files, flags and metrics.

mod command_line;
mod differential;
mod filters;
mod loading;
mod monitoring;
mod search;
