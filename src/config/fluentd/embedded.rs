//! What can be told of the Ruby in `"#{...}"` without running it.

/// The bytes of code before the brace that closes it.
pub fn length(text: &str) -> Option<usize> {
    crate::expression::length_at_load(text).or_else(|| likely_length(text))
}

/// For code that does not compile, so that the faults after it are still found.
fn likely_length(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut chars) = (0_usize, None, text.char_indices());
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            ('\\', _) => drop(chars.next()),
            (_, Some(open)) if c == open => quote = None,
            (_, Some(_)) => {}
            ('\'' | '"', None) => quote = Some(c),
            ('{', None) => depth += 1,
            ('}', None) if depth == 0 => return Some(at),
            ('}', None) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The variable's name, if the code does nothing but read it.
pub fn sole_variable(code: &str) -> Option<String> {
    let name = unquoted(code.trim().strip_prefix("ENV[")?.strip_suffix(']')?.trim())?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then(|| name.to_owned())
}

fn unquoted(text: &str) -> Option<&str> {
    ['\'', '"'].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote))
}
