//! What every component's settings are made of: located values, secrets and units.
//!
//! A dialect parses its file into [`Node`]s. Components read their own settings type from a node,
//! so every error points into the file that the user wrote.

mod de;
mod error;
pub mod files;
mod node;
mod origin;
pub mod schema;
mod secret;
mod shapes;
mod source;
mod units;

pub use de::Spanned;
pub use error::{Error, Result, near_miss, no_such, suggestion};
pub use files::{Answer, Files, LateReader, Role};
pub use node::{Content, Node, Span};
pub use origin::Origin;
pub use secret::Secret;
pub use shapes::{Pairs, TextOr};
pub use source::{Source, Stamp};
pub use units::{FileMode, FilePath, Period, Size, read_text, read_text_as};
