//! Fluent Bit's files.

mod differential;
