//! Fluentd's tag patterns.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::event::Regex;
use crate::stage::TagSketch;

/// Alternatives with spaces between them. In each, `*` matches within one part of the tag, `**`
/// any number of parts, and `{a,b}` either. An alternative between slashes is a regex.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "tag pattern")]
pub struct TagPattern {
    /// Each with the text that a matching tag starts with, which rules most tags out cheaply.
    alternatives: Vec<(String, Regex)>,
    text: String,
}

impl TagPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let alternatives: Vec<_> =
            text.split_whitespace().map(alternative).collect::<Result<_, _>>()?;
        if alternatives.is_empty() {
            return Err("the pattern is empty; `**` matches every tag".to_owned());
        }
        Ok(Self { alternatives, text: text.to_owned() })
    }

    /// Only a regex with look-around or back-references can fail, by exceeding its budget.
    pub fn matches(&self, tag: &str) -> Result<bool, String> {
        for (prefix, regex) in &self.alternatives {
            if tag.starts_with(prefix) && regex.is_match(tag)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn matches_all(&self) -> bool {
        self.text.split_whitespace().any(|part| part == "**")
    }

    /// `None` if it depends on what is not known of the tag.
    pub fn fits(&self, tag: &TagSketch) -> Option<bool> {
        if let Some(tag) = tag.known() {
            return self.matches(tag).ok();
        }
        let start = &tag.start;
        let mut heads = self.text.split_whitespace().filter_map(|part| part.strip_suffix("**"));
        if heads.any(|head| !head.contains(['*', '{', '\\']) && start.starts_with(head)) {
            return Some(true);
        }
        let mut prefixes = self.alternatives.iter().map(|(prefix, _)| prefix);
        let may_fit = prefixes.any(|it| start.starts_with(it) || it.starts_with(start));
        (!may_fit).then_some(false)
    }
}

impl Display for TagPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for TagPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

fn alternative(text: &str) -> Result<(String, Regex), String> {
    if let Some(inner) = text.strip_prefix('/') {
        let inner = inner.strip_suffix('/').ok_or_else(|| {
            format!("the regex {text:?} must end in a slash; write flags as (?i)")
        })?;
        Regex::new(&format!("/{inner}/"))?;
        return Ok((String::new(), Regex::new(&format!(r"\A(?:{inner})\z"))?));
    }
    if text.ends_with(',') && !text.contains('{') {
        return Err(format!("{text:?} ends in a comma; put only spaces between patterns"));
    }
    let literal = &text[..text.find(['*', '{', '\\']).unwrap_or(text.len())];
    Ok((literal.trim_end_matches('.').to_owned(), Regex::new(&glob_to_regex(text)?)?))
}

/// The result has no look-around, so it runs in linear time whatever tag a sender picks.
fn glob_to_regex(glob: &str) -> Result<String, String> {
    let (mut regex, mut open_braces, mut rest) = (String::from(r"(?m)\A"), 0, glob);
    while let Some(c) = rest.chars().next() {
        let ends_part = |after: &str| {
            after.is_empty()
                || after.starts_with('.')
                || (open_braces > 0 && after.starts_with([',', '}']))
        };
        let (piece, taken) = match c {
            '.' if rest.strip_prefix(".**").is_some_and(ends_part) => (r"(?:\..*)?", 3),
            '*' if rest.starts_with("**.") => (r"(?:.*\.|\A)", 3),
            '*' if rest.starts_with("**") => (".*", 2),
            '*' => ("[^.]*", 1),
            '{' => {
                open_braces += 1;
                ("(?:", 1)
            }
            ',' if open_braces > 0 => ("|", 1),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                (")", 1)
            }
            _ => {
                let escaped =
                    rest.strip_prefix('\\').filter(|after| !after.is_empty()).unwrap_or(rest);
                let (literal, after) = escaped.split_at(escaped.ceil_char_boundary(1));
                regex.push_str(&fancy_regex::escape(literal));
                rest = after;
                continue;
            }
        };
        regex.push_str(piece);
        rest = &rest[taken..];
    }
    if open_braces > 0 {
        return Err(format!(
            "{glob:?} lacks a closing brace; there must be no space between braces"
        ));
    }
    Ok(regex + r"\z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_fluentd() {
        for (pattern, matching, others) in [
            ("*", &["a", ""][..], &["a.b"][..]),
            ("**", &["a", "a.b.c", "a\nb"], &[]),
            ("a.*", &["a.b"], &["a", "a.b.c", "ab"]),
            ("a.**", &["a", "a.b", "a.b.c"], &["ab", "b.a"]),
            ("a.**.b", &["a.b", "a.x.y.b"], &["ab", "a.xb", "ax.b"]),
            ("**.b", &["b", "a.b", "a.x.b"], &["ab", "b.a"]),
            ("a.**b", &["a.b", "a.x.yb"], &["ab"]),
            ("app**", &["app", "apple.pie"], &["ap"]),
            ("*.log", &["x.log"], &["x.y.log", "xlog"]),
            ("a.{b,c.**}", &["a.b", "a.c", "a.c.d"], &["a.d", "a.cd"]),
            ("a b.*", &["a", "b.c"], &["a b.c", "b"]),
            (r"a\*+é", &["a*+é"], &["ab+é"]),
            (r"/(?!kube\.).*/", &["app.x"], &["kube.x"]),
            ("/a|b/", &["a", "b"], &["ab"]),
        ] {
            let compiled = TagPattern::new(pattern).unwrap();
            for (tags, expected) in [(matching, true), (others, false)] {
                for tag in tags {
                    assert_eq!(compiled.matches(tag), Ok(expected), "{pattern} on {tag:?}");
                }
            }
        }
        assert!(
            ["", "{a, b}", "/a", "/(/"].iter().all(|pattern| TagPattern::new(pattern).is_err())
        );
    }
}
