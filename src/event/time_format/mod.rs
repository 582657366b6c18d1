//! Time formats in Ruby's notation, which Fluentd and Fluent Bit both use.

mod guess;
mod parser;
mod printer;
mod reading;
mod zone;

pub use parser::{TimeParser, TimeRules};
pub use printer::TimePrinter;
pub use zone::{Zone, numeric_offset};
