//! Fluentd's files, flags and metrics.

mod differential;
mod filters;
mod loading;
mod search;
