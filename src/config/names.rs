//! The names of inputs, routes, steps and outputs: checking those that are given, and making others.

use foldhash::HashSet;

use crate::settings::{Result, Spanned};

/// Inputs enter here unless they name another route.
pub const MAIN_ROUTE: &str = "main";

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Names end up in paths and labels.
pub fn checked_name(name: Spanned<String>) -> Result<Spanned<String>> {
    let plain = name.value.chars().all(is_plain);
    if plain && (1..=100).contains(&name.value.len()) {
        return Ok(name);
    }
    Err(name
        .span
        .error(format!("{:?} is not a name; use up to 100 letters, digits, and _ - .", name.value)))
}

/// The first of `name`, `name.2` and so on that is not taken.
pub fn numbered_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|count| format!("{name}.{count}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    candidates.find(|name| !is_taken(name)).expect("endless candidates")
}

/// The same for any text, of which only what a name may hold is kept.
pub fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = wanted.chars().map(|c| if is_plain(c) { c } else { '_' });
    numbered_name(&plain.take(80).collect::<String>(), is_taken)
}

/// The names that a dialect has given out.
pub struct Taken(HashSet<String>);

impl Taken {
    pub fn of(names: &[&str]) -> Self {
        Self(names.iter().map(|&name| name.to_owned()).collect())
    }

    pub fn reserve(&mut self, wanted: &str) -> String {
        let name = free_name(wanted, |name| self.0.contains(name));
        self.0.insert(name.clone());
        name
    }
}
