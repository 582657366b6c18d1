//! Regular expressions in Ruby's syntax, which both Fluentd and Fluent Bit use.

use serde::Deserialize;

pub type Captures<'t> = fancy_regex::Captures<'t, str>;

/// Plain patterns run in linear time. Look-around and back-references run under a budget, and
/// exceeding it is an error of the match.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Regex {
    compiled: fancy_regex::Regex,
    names: Vec<Option<String>>,
}

impl Regex {
    /// Takes a bare pattern, or `/pattern/` followed by any of the flags `i`, `m` and `x`.
    pub fn new(text: &str) -> Result<Self, String> {
        let slashed = text.strip_prefix('/').and_then(|inner| inner.rsplit_once('/'));
        let (pattern, flags) = slashed
            .filter(|(_, flags)| flags.chars().all(|flag| "imx".contains(flag)))
            .unwrap_or((text, ""));
        fancy_regex::RegexBuilder::new(&translate(pattern))
            .oniguruma_mode(true)
            .ignore_numbered_groups_when_named_groups_exist(true)
            .multi_line(true)
            .disallow_empty_match_at_eof_after_newline(true)
            .case_insensitive(flags.contains('i'))
            .dot_matches_new_line(flags.contains('m'))
            .ignore_whitespace(flags.contains('x'))
            .build()
            .map(|compiled| Self {
                names: compiled.capture_names().map(|name| name.map(str::to_owned)).collect(),
                compiled,
            })
            .map_err(|error| format!("{text:?} is not a regular expression: {error}"))
    }

    pub fn is_match(&self, text: &str) -> Result<bool, String> {
        self.compiled.is_match(text).map_err(|error| error.to_string())
    }

    pub fn captures<'t>(&self, text: &'t str) -> Result<Option<Captures<'t>>, String> {
        self.compiled.captures(text).map_err(|error| error.to_string())
    }

    /// The name of each group, if it has one, starting with the whole match.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.names.iter().map(Option::as_deref)
    }
}

impl TryFrom<String> for Regex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

/// In Ruby `\d`, `\w` and `\s` are ASCII, and the flag `m` lets a dot match a newline.
fn translate(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    let mut class_depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('d') => out.push_str("[0-9]"),
                Some('D') => out.push_str("[^0-9]"),
                Some('w') => out.push_str("[0-9A-Za-z_]"),
                Some('W') => out.push_str("[^0-9A-Za-z_]"),
                Some('s') => out.push_str(r"[\t-\r\x20]"),
                Some('S') => out.push_str(r"[^\t-\r\x20]"),
                other => out.extend([c].into_iter().chain(other)),
            },
            '(' if class_depth == 0 && chars.as_str().starts_with('?') => {
                let rest = &chars.as_str()[1..];
                let (flags, after) =
                    rest.split_at(rest.find(|c| !"imx-".contains(c)).unwrap_or(rest.len()));
                out.push_str("(?");
                out.push_str(&flags.replace('m', "s"));
                chars = after.chars();
            }
            _ => {
                match c {
                    '[' => class_depth += 1,
                    ']' => class_depth = class_depth.saturating_sub(1),
                    _ => {}
                }
                out.push(c);
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_ruby() {
        for (pattern, text, expected) in [
            (r"^b$", "a\nb\nc", true),
            (r"\Ab", "a\nb", false),
            (r"a.b", "a\nb", false),
            (r"/a.b/m", "a\nb", true),
            (r"(?m)a.b", "a\nb", true),
            (r"/ERROR/i", "error", true),
            (r"/var/log", "/var/log/x", true),
            (r"^\d$", "٣", false),
            (r"^[\w-]+$", "a-b_1", true),
            (r"^[^\s]+$", "a\u{a0}b", true),
            (r"^\h+$", "0aF", true),
            (r"^{.*}$", "{\"a\":1}", true),
            (r"^(?!kube-)", "kube-system", false),
        ] {
            assert_eq!(
                Regex::new(pattern).unwrap().is_match(text),
                Ok(expected),
                "{pattern} on {text:?}"
            );
        }
    }
}
