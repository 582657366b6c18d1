//! Rewrites what means one thing in Ruby and another to `fancy_regex`.

/// Ruby's POSIX classes cover all of Unicode, unlike its `\d`, `\w` and `\s`.
const POSIX_CLASSES: [(&str, &str); 12] = [
    ("alpha", r"\p{Alphabetic}"),
    ("digit", r"\p{Nd}"),
    ("alnum", r"\p{Alphabetic}\p{Nd}"),
    ("upper", r"\p{Uppercase}"),
    ("lower", r"\p{Lowercase}"),
    ("space", r"\p{White_Space}"),
    ("blank", r"\p{Zs}\t"),
    ("cntrl", r"\p{Cc}"),
    ("punct", r"\p{P}$+<=>\^`|~"),
    ("graph", r"\p{L}\p{M}\p{N}\p{P}\p{S}\p{Cf}\p{Co}"),
    ("print", r"\p{L}\p{M}\p{N}\p{P}\p{S}\p{Cf}\p{Co}\p{Z}"),
    ("word", r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}"),
];

/// After a backslash, these letters stand for themselves.
const PLAIN_LETTERS: &str = "EFIJLNOQTUVYijlmoqy";

pub fn translate(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let (mut rest, mut class_depth) = (pattern, 0_usize);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '\\' => rest = escape(rest, class_depth > 0, &mut out),
            '(' if class_depth == 0 && rest.starts_with("?#") => {
                let end = rest.find(')').map_or(rest.len(), |at| at + 1);
                out.extend(["(", &rest[..end]]);
                rest = &rest[end..];
            }
            // The flag `m` lets a dot match a newline.
            '(' if class_depth == 0 && rest.starts_with('?') => {
                let after = rest[1..].trim_start_matches(['i', 'm', 'x', '-']);
                out.extend(["(", &rest[..rest.len() - after.len()].replace('m', "s")]);
                rest = after;
            }
            '[' => match posix_class(rest).filter(|_| class_depth > 0) {
                Some((class, after)) => {
                    out.push_str(&class);
                    rest = after;
                }
                None => {
                    class_depth += 1;
                    // A bracket that comes first does not close the class.
                    let after = rest.strip_prefix('^').unwrap_or(rest);
                    let after = after.strip_prefix(']').unwrap_or(after);
                    out.extend(["[", &rest[..rest.len() - after.len()]]);
                    rest = after;
                }
            },
            ']' => {
                class_depth = class_depth.saturating_sub(1);
                out.push(c);
            }
            // Ruby lets an anchor repeat. One that may be absent asks for nothing.
            '^' | '$' if class_depth == 0 && rest.starts_with(['*', '?', '+']) => {
                out.extend(rest.starts_with('+').then_some(c));
                rest = rest[1..].strip_prefix('?').unwrap_or(&rest[1..]);
            }
            // Doubled, these would be operations on sets.
            '~' if class_depth > 0 => out.push_str(r"\x7e"),
            '-' if class_depth > 0 && rest.starts_with('-') => {
                let is_first = out.ends_with('[') || out.ends_with("[^");
                out.push_str(if is_first { r"\x2d-" } else { r"-\x2d" });
                rest = &rest[1..];
            }
            _ => out.push(c),
        }
    }
    out
}

/// Writes what follows a backslash, and gives the rest.
fn escape<'p>(text: &'p str, in_class: bool, out: &mut String) -> &'p str {
    let mut chars = text.chars();
    let escaped = chars.next();
    let hex_digits = chars.clone().take(2).take_while(char::is_ascii_hexdigit).count();
    match escaped {
        Some('d') => out.push_str("[0-9]"),
        Some('D') => out.push_str("[^0-9]"),
        Some('w') => out.push_str("[0-9A-Za-z_]"),
        Some('W') => out.push_str("[^0-9A-Za-z_]"),
        Some('s') => out.push_str(r"[\t-\r\x20]"),
        Some('S') => out.push_str(r"[^\t-\r\x20]"),
        Some('Z') if !in_class => out.push_str(r"(?=\n?\z)"),
        Some('x') if hex_digits == 1 => out.push_str(r"\x0"),
        Some(letter) if PLAIN_LETTERS.contains(letter) => out.push(letter),
        other => out.extend(['\\'].into_iter().chain(other)),
    }
    chars.as_str()
}

/// Reads `:name:]` or `:^name:]`.
fn posix_class(text: &str) -> Option<(String, &str)> {
    let (name, rest) = text.strip_prefix(':')?.split_once(":]")?;
    let (not, name) = name.strip_prefix('^').map_or(("", name), |name| ("^", name));
    let (_, members) = POSIX_CLASSES.iter().find(|(known, _)| *known == name)?;
    Some((format!("[{not}{members}]"), rest))
}
