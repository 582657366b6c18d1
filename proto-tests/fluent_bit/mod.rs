//! Fluent Bit's files.

mod differential;
mod loading;
mod groups;
