use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

/// Twice what the longest Kubernetes container log path gives.
pub const MAX_TAG_BYTES: usize = 1024;

/// A tag is too long.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a tag of {0} bytes is over the limit of {MAX_TAG_BYTES}")]
pub struct TagError(pub(crate) usize);

/// The name that a record is routed by.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "tag")]
pub struct Tag(Arc<str>);

impl Tag {
    pub(crate) fn new(text: &str) -> Result<Self, TagError> {
        if text.len() > MAX_TAG_BYTES {
            return Err(TagError(text.len()));
        }
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Tag {
    type Error = TagError;

    fn try_from(text: String) -> Result<Self, TagError> {
        Self::new(&text)
    }
}

impl Deref for Tag {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Tag {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Quoted and escaped, which makes a sender's tag safe to log.
impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
