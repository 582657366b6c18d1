//! Tags and fields are senders' text. Whatever they hold gives a legal name, and never more than
//! one label of a host name.

/// Of the 255 that a name may have, a data stream's backing index needs 11 for `.ds-` and `-000001`.
const MAX_NAME_BYTES: usize = 244;
/// Between the parts of a key. No sender's text keeps one.
pub const SEPARATOR: char = '\0';
/// Takes the place of a value that is no label of a host name, and makes any URL invalid.
const NO_LABEL: char = '<';

/// What a setting's text is used as, and so what may come of its placeholders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The whole is made a legal index name.
    Name,
    /// Each value is made fit for an index name. The rest may hold wildcards or JSON.
    Fragment,
    Host,
    Text,
}

impl Kind {
    /// Makes the sender's text from `start` on safe.
    #[inline]
    pub fn clean(self, text: &mut String, start: usize) {
        let value = &text[start..];
        let cleaned = match self {
            Self::Name | Self::Text => {
                if value.len() <= MAX_NAME_BYTES && !value.contains(SEPARATOR) {
                    return;
                }
                value[..value.floor_char_boundary(MAX_NAME_BYTES)].replace(SEPARATOR, "_")
            }
            // At the start, an empty value would leave a pattern that takes every index.
            Self::Fragment if text[..start].ends_with(SEPARATOR) => legal_name(value, false),
            Self::Fragment => legal_characters(value),
            Self::Host => {
                let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                if (1..64).contains(&value.len()) && value.bytes().all(is_fit) {
                    return text[start..].make_ascii_lowercase();
                }
                NO_LABEL.to_string()
            }
        };
        text.replace_range(start.., &cleaned);
    }
}

pub fn is_forbidden(c: char) -> bool {
    c.is_control() || c.is_whitespace() || "\\/*?\"<>|,#:".contains(c)
}

fn legal_characters(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_lowercase().replace(is_forbidden, "_")
}

pub fn legal_name(text: &str, may_be_hidden: bool) -> String {
    let mut name = legal_characters(text);
    let bad_start = name.starts_with(['_', '-', '+']) || (name.starts_with('.') && !may_be_hidden);
    if bad_start || matches!(name.as_str(), "" | "." | "..") {
        name.insert(0, 'x');
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_legal_name() {
        for (text, expected) in [
            ("Logs-ÄB", "logs-äb"),
            ("a/b c\"\n<now/d>", "a_b_c___now_d_"),
            (".kibana", "x.kibana"),
            ("_all", "x_all"),
            ("*", "x_"),
            ("..", "x.."),
        ] {
            assert_eq!(legal_name(text, false), expected);
        }
        assert_eq!(legal_name(".audit", true), ".audit");
        assert_eq!(legal_name(&"é".repeat(200), false), "é".repeat(122));
    }

    #[test]
    fn a_senders_text_stays_within_its_place() {
        for (kind, before, value, expected) in [
            (Kind::Host, "es-", "Team_1", "team_1"),
            (Kind::Host, "es-", "a.example.test", "<"),
            (Kind::Host, "es-", "a@b", "<"),
            (Kind::Host, "es-", "a:1", "<"),
            (Kind::Host, "es-", "a/", "<"),
            (Kind::Host, "es-", "a。b", "<"),
            (Kind::Host, "es-", "", "<"),
            (Kind::Fragment, "logs-", "A\",\"*", "a____"),
            (Kind::Fragment, "logs\0", "", "x"),
            (Kind::Text, "", "a\0b", "a_b"),
        ] {
            let mut text = format!("{before}{value}");
            kind.clean(&mut text, before.len());
            assert_eq!(text, format!("{before}{expected}"));
        }
    }
}
