use std::fmt;

use serde::Deserialize;

use super::{Content, Error, FilePath, Node, Result, read_text};

/// Text that never appears in a log or an error: a literal, `{ env: NAME }` or `{ file: PATH }`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Node")]
pub struct Secret(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    env: Option<String>,
    file: Option<FilePath>,
    /// Stands in when the variable is unset or empty.
    default: Option<String>,
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<Node> for Secret {
    type Error = String;

    fn try_from(node: Node) -> std::result::Result<Self, String> {
        let text = match &node.content {
            Content::Text(text) => text.to_string(),
            // The keys of a mistyped map may be the secret itself, so they are not repeated.
            _ => resolve(node.parse().map_err(|_| FORMS)?).map_err(|error| error.to_string())?,
        };
        if text.is_empty() {
            return Err("the value is empty".to_owned());
        }
        Ok(Self(text))
    }
}

const FORMS: &str = "expected text, { env: NAME }, { env: NAME, default: TEXT } or { file: PATH }";

fn resolve(source: Source) -> Result<String> {
    match source {
        Source { env: Some(name), file: None, default } => std::env::var(&name)
            .ok()
            .filter(|value| !value.is_empty())
            .or(default)
            .ok_or_else(|| Error::new(format!("the environment variable {name:?} is not set"))),
        Source { env: None, file: Some(file), default: None } => {
            Ok(read_text(&file.path)?.trim_end_matches(['\r', '\n']).to_owned())
        }
        _ => Err(Error::new(FORMS)),
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
