//! The Ruby in `"#{...}"`, which runs once, when the file is read.

pub enum Outcome {
    Text(String),
    /// The key counts as absent.
    Default,
}

/// The bytes of code before the brace that closes it.
pub fn length(text: &str) -> Option<usize> {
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

pub fn evaluate(code: &str) -> Result<Outcome, String> {
    for choice in code.split("||").map(str::trim) {
        let text = match (choice, sole_variable(choice)) {
            (_, Some(name)) => std::env::var(name).ok(),
            ("use_nil" | "use_default", _) => return Ok(Outcome::Default),
            ("hostname" | "Socket.gethostname", _) => Some(crate::net::host_name()),
            ("worker_id", _) => Some("0".to_owned()),
            _ if choice.parse::<u64>().is_ok() || choice == "true" => Some(choice.to_owned()),
            _ => Some(unquoted(choice).ok_or("this Ruby is not supported")?.to_owned()),
        };
        if let Some(text) = text {
            return Ok(Outcome::Text(text));
        }
    }
    Ok(Outcome::Text(String::new()))
}
