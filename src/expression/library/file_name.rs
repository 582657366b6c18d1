//! The functions of File that only work on a name.

use super::{Answer, Call};
use crate::expression::fault::unsupported;
use crate::expression::machine::Machine;

pub fn function<'a>(m: &Machine<'a>, name: &str, call: Call<'a>) -> Answer<'a> {
    let path = call.args[0].text();
    let text = match (name, call.args) {
        ("basename", [_]) => base_name(path?, ""),
        ("basename", [_, suffix]) => base_name(path?, suffix.text()?),
        ("dirname", _) => folder(path?),
        ("extname", _) => extension(base_name(path?, "")),
        (_, parts) if parts.iter().any(|part| part.is_a("Array")) => {
            return unsupported("`File.join` of an array");
        }
        (_, parts) => {
            let mut whole = path?.to_owned();
            for part in &parts[1..] {
                let part = part.text()?;
                if part.starts_with('/') {
                    whole.truncate(whole.trim_end_matches('/').len());
                } else if !whole.ends_with('/') {
                    whole.push('/');
                }
                m.room(whole.len() + part.len())?;
                whole.push_str(part);
            }
            return Ok(m.copied(whole));
        }
    };
    Ok(m.string(text.as_bytes()))
}

fn base_name<'a>(path: &'a str, suffix: &str) -> &'a str {
    let name = path
        .rsplit('/')
        .find(|part| !part.is_empty())
        .unwrap_or(&path[..path.floor_char_boundary(1)]);
    let stem = match suffix {
        ".*" => name.strip_suffix(extension(name)),
        suffix => name.strip_suffix(suffix),
    };
    stem.filter(|stem| !stem.is_empty()).unwrap_or(name)
}

fn extension(name: &str) -> &str {
    let name = name.trim_start_matches('.');
    name.rfind('.').map_or("", |dot| &name[dot..])
}

fn folder(path: &str) -> &str {
    let slashes = path.len() - path.trim_start_matches('/').len();
    let path = &path[slashes.saturating_sub(1)..];
    let parent = path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent);
    match parent.trim_end_matches('/') {
        "" if slashes > 0 => "/",
        "" => ".",
        parent => parent,
    }
}
