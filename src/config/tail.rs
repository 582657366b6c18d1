//! What the `tail` inputs of Fluentd and Fluent Bit have in common.

use twox_hash::XxHash3_64;

use crate::settings::Spanned;

type Text = Spanned<String>;

/// Braces that would give more are taken as they stand.
const MAX_ALTERNATIVES: usize = 1024;

pub fn split<'t>(list: &'t Text, delimiter: &'t str) -> impl Iterator<Item = Text> + use<'t> {
    let items = list.value.split(delimiter).map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| list.clone().map(|_| item.to_owned()))
}

/// The model's patterns for one of Ruby's, or else of the C library, which has no braces and no `**`.
pub fn patterns(written: &Text, is_ruby: bool) -> Vec<Text> {
    let (mut open, mut done) = (vec![written.value.replace("[^", "[!")], Vec::new());
    while let Some(pattern) = open.pop() {
        let braces = pattern.split_once('}').and_then(|(before, after)| {
            before.rsplit_once('{').map(|(before, inner)| (before, inner, after))
        });
        match braces.filter(|_| is_ruby && open.len() + done.len() < MAX_ALTERNATIVES) {
            Some((before, inner, after)) => {
                open.extend(inner.rsplit(',').map(|choice| [before, choice, after].concat()));
            }
            None => done.push(written.clone().map(|_| with_plain_stars(&pattern, is_ruby))),
        }
    }
    done
}

/// Only a whole `**/` stands for any folders.
fn with_plain_stars(pattern: &str, is_ruby: bool) -> String {
    let plain = |part: &str| {
        let mut letters = Vec::from_iter(part.chars());
        letters.dedup_by(|a, b| (*a, *b) == ('*', '*') && !(is_ruby && part == "**/"));
        String::from_iter(letters)
    };
    pattern.split_inclusive('/').map(plain).collect()
}

/// The working directory, if any of the paths starts there.
pub fn folder(paths: &Text, delimiter: &str) -> Option<String> {
    split(paths, delimiter).find(|path| !path.value.starts_with('/'))?;
    Some(std::env::current_dir().ok()?.display().to_string())
}

/// A name for an input's positions that does not depend on its place in the file.
pub fn positions(identity: [Option<&Text>; 2]) -> String {
    let texts = identity.map(|text| text.map_or("", |text| &text.value));
    format!("{:016x}", XxHash3_64::oneshot(texts.join("\n").as_bytes()))
}
