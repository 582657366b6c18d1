//! The OpenSearch output: against a real server, and against a mock for the faults that one
//! does not show on demand.

mod access;
mod actions;
mod answers;
mod built_in;
mod failures;
mod ids;
mod indexing;
mod isolation;
mod repair;
mod requests;
mod templates;
mod tls_proxy;
