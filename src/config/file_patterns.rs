//! The other tools' patterns for files, as those of the `glob` crate, which the model has too.

use super::section::Text;

/// Braces that would give more are taken as they stand.
const MAX_ALTERNATIVES: usize = 1024;

/// The C library has no braces and no `**`.
pub fn of_c(written: &Text) -> Text {
    written.span.text(translated(&written.value, false))
}

/// One for each choice that its braces give.
pub fn of_ruby(written: &Text) -> Vec<Text> {
    let (mut open, mut done) = (vec![written.value.clone()], Vec::new());
    while let Some(pattern) = open.pop() {
        let braces = pattern.split_once('}').and_then(|(before, after)| {
            before.rsplit_once('{').map(|(before, inner)| (before, inner, after))
        });
        match braces.filter(|_| open.len() + done.len() < MAX_ALTERNATIVES) {
            Some((before, inner, after)) => {
                open.extend(inner.rsplit(',').map(|choice| [before, choice, after].concat()));
            }
            None => done.push(written.span.text(translated(&pattern, true))),
        }
    }
    done
}

/// Only Ruby's whole `**/` stands for any folders.
fn translated(pattern: &str, is_ruby: bool) -> String {
    let plain = |part: &str| {
        let mut letters = Vec::from_iter(part.chars());
        letters.dedup_by(|a, b| (*a, *b) == ('*', '*') && !(is_ruby && part == "**/"));
        String::from_iter(letters)
    };
    pattern.replace("[^", "[!").split_inclusive('/').map(plain).collect()
}
