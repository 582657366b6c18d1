//! What every component's settings are made of: located values, secrets and units.
//!
//! A dialect parses its file into [`Node`]s. Components read their own settings type from a node,
//! so every error points into the file that the user wrote.

mod de;
mod error;
mod node;
mod origin;
pub mod schema;
mod secret;
mod shapes;
mod units;

pub use de::Spanned;
pub use error::{Error, Result, near_miss, suggestion};
pub use node::{Content, Node, Span};
pub use origin::{Files, Origin};
pub use secret::Secret;
pub use shapes::{Pairs, TextOr};
pub use units::{FileMode, FilePath, Period, Size, read_text};
