//! The Forward input.

mod access;
mod dialects;
mod faults;
mod limits;
mod senders;
