use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Content, Error, FilePath, Node, Result, Role, TextOr, read_text_as};

/// Text that is never logged: `text`, `{ env: NAME }`, `{ env: NAME, default: text }` or
/// `{ file: PATH }`. A file's final line break is dropped. An empty secret is an error.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "TextOr<Source>", title = "secret")]
pub struct Secret(String);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SecretSource", extend("oneOf" = [{ "required": ["env"] }, { "required": ["file"] }]))]
struct Source {
    /// The environment variable that holds it.
    env: Option<String>,
    /// The file that holds it.
    file: Option<FilePath>,
    /// Stands in when the variable is unset or empty.
    default: Option<String>,
}

impl Secret {
    /// The text itself. Keep it out of errors and partition names.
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
            Ok(read_text_as(Role::Secret, &file.path)?.trim_end_matches(['\r', '\n']).to_owned())
        }
        _ => Err(Error::new(FORMS)),
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
