//! What both dialects need for the output `http`.

use super::Purpose;
use super::build::IntoNode;
use super::secret_variables::LEFT_OUT;
use super::section::{Dialect, Section, Text};
use crate::event::Template;
use crate::settings::Node;

/// Many services take their key as a segment of the path.
fn may_be_key(word: &str) -> bool {
    word.len() >= 16 || (word.len() >= 6 && word.contains(|c: char| c.is_ascii_digit()))
}

fn is_placeholder(piece: &str) -> bool {
    piece.starts_with("${")
}

/// A URL that may hold a credential is a secret. So is a path that `has_variables` in the file.
pub fn url_node<D: Dialect>(section: &Section<'_, D>, url: Text, has_variables: bool) -> Node {
    let own: String = Template::pieces(&url.value).filter(|it| !is_placeholder(it)).collect();
    let is_secret = |segment: &str| may_be_key(segment) || (has_variables && !segment.is_empty());
    if !own.contains(['@', '?']) && !own.split('/').skip(3).any(is_secret) {
        return url.into_node(&section.span);
    }
    if section.report.purpose == Purpose::Print && own != url.value {
        let placeholders: Vec<_> =
            Template::pieces(&url.value).filter(|it| is_placeholder(it)).collect();
        let advice = format!("in the URL, write the placeholders as {}", placeholders.join(" "));
        section.report.notice(&url.span, advice);
    }
    // The text has been expanded and rewritten, so no variable of the file has it any more.
    section.expanded_secret("url", url)
}

/// A header's template. No variable can stand for it, so a secret in it is printed as a gap.
pub fn varying_header<D: Dialect>(
    section: &Section<'_, D>,
    template: Text,
    has_variables: bool,
) -> Node {
    let is_secret = |piece: &str| {
        // A letter after `%` is part of a time.
        let is_word = |(at, c): (usize, char)| c.is_alphanumeric() && !piece[..at].ends_with('%');
        !is_placeholder(piece) && (has_variables || piece.char_indices().any(is_word))
    };
    if section.report.purpose != Purpose::Print || !Template::pieces(&template.value).any(is_secret)
    {
        return template.into_node(&section.span);
    }
    section
        .report
        .withhold(&template.span, format!("put the header's text in place of {LEFT_OUT}"));
    let shown = |piece| if is_secret(piece) { LEFT_OUT } else { piece };
    Template::pieces(&template.value).map(shown).collect::<String>().into_node(&template.span)
}

pub fn without_user(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or_default()
}

/// A header's value, which is a secret and no template.
pub fn fixed_header<D: Dialect>(
    section: &Section<'_, D>,
    name: &str,
    written: Text,
    has_time: bool,
) -> Node {
    let node = section.expanded_secret(name, written);
    let percent = if has_time { "%%" } else { "%" };
    match node.text() {
        Some(text) => text.replace('$', "$$").replace('%', percent).into_node(&node.span),
        None => node,
    }
}
