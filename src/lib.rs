//! logweir, a log aggregator. docs/architecture.md is the map.
//!
//! Modules are listed from the top down, and each uses only those after it.

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

pub mod cli;

pub mod server;

pub mod sweep;

pub mod config;

pub mod input;

pub mod intake;

pub mod route;

pub mod output;

pub mod stage;

pub mod expression;

pub mod buffer;

pub mod codec;
pub mod logging;
pub mod net;

pub mod event;

pub mod metrics;
mod resources;
pub mod settings;
mod threads;

#[cfg(test)]
mod testing;
