//! `match` and `match_regex`, as tag patterns.

use super::section::{Section, Text};
use crate::route::TagPattern;

/// `None` if the section has neither key.
pub fn pattern(section: &mut Section<'_>) -> Option<Text> {
    let wildcard = section.text("match").map(|text| text.map(|text| from_wildcard(&text)));
    let regex = section.text("match_regex").map(|text| text.map(|text| from_regex(&text)));
    if let Some(regex) = &regex {
        section.checked(TagPattern::new(&regex.value).map_err(|cause| regex.span.error(cause)));
    }
    match (wildcard, regex) {
        (Some(first), Some(second)) => {
            Some(second.map(|second| format!("{} {second}", first.value)))
        }
        (first, second) => first.or(second),
    }
}

/// A star matches anything, dots included.
fn from_wildcard(text: &str) -> String {
    if text.chars().all(|c| c == '*') {
        return "**".to_owned();
    }
    if text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
        return text.to_owned();
    }
    let parts: Vec<_> = text.split('*').map(fancy_regex::escape).collect();
    format!("/{}/", without_spaces(&parts.join("(?m:.*)")))
}

/// It is anchored at the start only.
fn from_regex(text: &str) -> String {
    format!("/(?:{})(?m:.*)/", without_spaces(&crate::event::Regex::bare(text)))
}

/// Spaces would part a tag pattern into alternatives.
fn without_spaces(regex: &str) -> String {
    regex.replace("\\ ", " ").replace(' ', r"\x20")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_fluent_bit() {
        for (pattern, matching, others) in [
            (from_wildcard("a.*"), &["a.b", "a.b.c", "a."][..], &["a", "ab"][..]),
            (from_wildcard("a.**.b"), &["a.x.y.b"], &["a.b"]),
            (from_wildcard("*"), &["a.b", "a\nb"], &[]),
            (from_wildcard("{a,b} c"), &["{a,b} c"], &["a", "c"]),
            (from_regex("a|b c"), &["ax", "b c.d"], &["xa", "b"]),
            (from_regex("/^APP$/i"), &["app"], &["apple"]),
        ] {
            let compiled = TagPattern::new(&pattern).unwrap();
            assert!(matching.iter().all(|tag| compiled.matches(tag) == Ok(true)), "{pattern}");
            assert!(others.iter().all(|tag| compiled.matches(tag) == Ok(false)), "{pattern}");
        }
    }
}
