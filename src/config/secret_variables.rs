//! Keeps the environment's secrets out of a printed file, in the places where no variable can stand.

use super::build::IntoNode;
use crate::settings::{Node, Span};

/// Stands in a printed template for text that is left out. No template with it loads.
pub const LEFT_OUT: &str = "${SECRET}";

/// `KEY` alone would also fit the names of fields, as in `TIME_KEY`.
const SECRET_ENDINGS: &[&str] = &[
    "PASS",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "TOKEN",
    "SALT",
    "APIKEY",
    "API_KEY",
    "ACCESS_KEY",
    "SECRET_KEY",
    "HASH_KEY",
    "HMAC_KEY",
    "LICENSE_KEY",
    "SHARED_KEY",
];

/// The names and values of the variables that sound like secrets.
pub fn all() -> Vec<(String, String)> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let is_secret = |(name, value): &(String, String)| {
        let name = format!("_{}", name.to_uppercase());
        !value.is_empty() && SECRET_ENDINGS.iter().any(|end| name.ends_with(&format!("_{end}")))
    };
    std::env::vars_os().filter_map(text).filter(is_secret).collect()
}

/// Leaves `value` out of the texts that come from the line of `place`, and tells `found` if it did.
pub fn leave_out(node: &Node, place: &Span, value: &str, found: &impl Fn()) -> Node {
    let is_there = node.span.file == place.file && node.span.line == place.line;
    match node.text() {
        Some(text) if is_there && text.contains(value) => {
            found();
            text.replace(value, LEFT_OUT).into_node(&node.span)
        }
        _ => node.map_children(|_, child| leave_out(child, place, value, found)),
    }
}
