//! Fluentd's files, flags and metrics.

mod differential;
mod loading;
mod search;
