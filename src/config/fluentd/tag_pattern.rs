//! What follows `<match`, with the slips that Fluentd loads and the model refuses.

use super::section::Text;
use crate::settings::Span;

pub fn tag_pattern(written: Text, complain: impl Fn(&Span, &str)) -> Text {
    let parts = written.value.split_whitespace().map(|part| {
        if let Some(mended) = with_closing_brace(part) {
            let warning = "as in Fluentd, a space ends the pattern within its braces; leave it out";
            complain(&written.span, warning);
            mended
        } else if let Some(start) = part.strip_suffix(',').filter(|_| !part.contains('{')) {
            let warning = "as in Fluentd, the comma is part of the pattern; leave it out";
            complain(&written.span, warning);
            format!("{{{start}\\,}}")
        } else {
            part.to_owned()
        }
    });
    let parts: Vec<_> = parts.collect();
    written.map(|_| if parts.is_empty() { "**".to_owned() } else { parts.join(" ") })
}

/// After a brace that stays open, as in `{a.**, b}`, only a plain word still fits any tag.
fn with_closing_brace(part: &str) -> Option<String> {
    let (start, choices) = part.split_once('{')?;
    if start.starts_with('/') || start.ends_with('\\') || choices.contains(['{', '}']) {
        return None;
    }
    let is_word = |choice: &&str| choice.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let words: Vec<_> = choices.split(',').filter(is_word).collect();
    Some(match words[..] {
        [] => format!("{start}\\{{{}", choices.replace(',', "\\,")),
        _ => format!("{start}{{{}}}", words.join(",")),
    })
}
