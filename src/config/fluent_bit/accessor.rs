//! Record accessors, as field paths and templates.

use super::section::{Section, Text};
use crate::event::FieldPath;

/// The field path for `$key['a'][0]`, or for a bare top-level key.
pub fn field(section: &Section<'_>, accessor: &Text) -> Option<Text> {
    let path = path_of(&accessor.value).map_err(|cause| accessor.span.error(cause));
    section.checked(path).map(|path| accessor.span.text(path))
}

fn path_of(accessor: &str) -> Result<String, String> {
    let Some(text) = accessor.strip_prefix('$') else { return Ok(accessor.to_owned()) };
    let (key, rest) = text.split_at(text.find('[').unwrap_or(text.len()));
    let path =
        if key.contains('.') { format!("$['{key}']{rest}") } else { format!("$.{key}{rest}") };
    match path.parse::<FieldPath>() {
        Ok(_) => Ok(path),
        Err(_) => {
            Err(format!("{accessor:?} is not a record accessor, such as $kubernetes['host']"))
        }
    }
}

/// The template for text with `$TAG`, `$TAG[0]`, `$1` and `$key['a']` in it. `groups` counts those
/// of the pattern with the whole match, and `missing` stands in for a field that is not there.
pub fn template(section: &Section<'_>, text: &Text, groups: usize, missing: &str) -> Option<Text> {
    let template =
        template_of(&text.value, groups, missing).map_err(|cause| text.span.error(cause));
    section.checked(template).map(|template| text.span.text(template))
}

fn template_of(text: &str, groups: usize, missing: &str) -> Result<String, String> {
    let (mut out, mut rest) = (String::new(), text);
    let fallback = if missing.is_empty() { String::new() } else { format!(":-{missing}") };
    while let Some((before, after)) = rest.split_once('$') {
        out.push_str(before);
        let part = after.strip_prefix("TAG[").and_then(|inner| inner.split_once(']'));
        rest = if let Some(group) = after.chars().next().and_then(|c| c.to_digit(10)) {
            // Without groups, even the whole match gives nothing.
            if groups > 1 && (group as usize) < groups {
                out.push_str(&format!("${group}"));
            }
            &after[1..]
        } else if let Some((position, after)) = part {
            out.push_str(&format!("${{tag[{position}]{fallback}}}"));
            after
        } else if let Some(after) = after.strip_prefix("TAG") {
            out.push_str("${tag}");
            after
        } else {
            let mut in_quotes = false;
            let ends = |c: char| {
                in_quotes ^= c == '\'';
                matches!(c, ' ' | ',' | '"') || (c == '.' && !in_quotes)
            };
            let (accessor, after) = after.split_at(after.find(ends).unwrap_or(after.len()));
            // What follows the last bracket is text, as in `$a['b']-suffix`.
            let (accessor, suffix) =
                accessor.split_at(accessor.rfind(']').map_or(accessor.len(), |at| at + 1));
            out.push_str(&format!(
                "${{{}{fallback}}}{}",
                path_of(&format!("${accessor}"))?,
                suffix.replace('$', "$$")
            ));
            after
        };
    }
    Ok(out + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accessors_become_placeholders() {
        for (text, groups, expected) in [
            ("from.$TAG.$TAG[1].$1$2.$0", 2, "from.${tag}.${tag[1]}.$1.$0"),
            ("a$0", 1, "a"),
            ("$app-x.$k['a.b'][0].z", 0, "${$.app-x}.${$.k['a.b'][0]}.z"),
        ] {
            assert_eq!(template_of(text, groups, "").unwrap(), expected);
        }
        assert!(template_of("$k['open", 0, "").is_err());
    }
}
