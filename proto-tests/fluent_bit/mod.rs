//! Fluent Bit's files.

mod differential;
mod groups;
mod loading;
