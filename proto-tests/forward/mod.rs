//! The Forward input.

mod access;
mod dialects;
mod faults;
mod senders;
