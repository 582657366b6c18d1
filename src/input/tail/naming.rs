//! The tag of a file's records.

use super::Quirks;
use crate::event::{MAX_TAG_BYTES, Regex, Tag};

pub struct Naming {
    pub tag: String,
    pub pattern: Option<Regex>,
    pub quirks: Option<Quirks>,
}

impl Naming {
    /// `None` if the path does not match the pattern.
    pub fn tag_of(&self, path: &str) -> Option<Tag> {
        let tag = match (&self.pattern, self.tag.split_once('*')) {
            (Some(pattern), _) => self.with_groups(pattern, path)?,
            (None, None) => self.tag.clone(),
            (None, Some((before, after))) if self.quirks == Some(Quirks::FluentBit) => {
                dotted(&[before, path, after].concat().replace('*', ""), &['/', '.', '\\', ':'])
            }
            (None, Some((before, after))) => {
                [before, &dotted(path, &['/', '.']), after.split('*').next()?].concat()
            }
        };
        Tag::new(&tag[..tag.floor_char_boundary(MAX_TAG_BYTES)]).ok()
    }

    fn with_groups(&self, pattern: &Regex, path: &str) -> Option<String> {
        let (groups, mut tag, mut rest) =
            (pattern.captures(path).ok()??, String::new(), &*self.tag);
        while let Some((before, (name, after))) =
            rest.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?)))
        {
            let group = pattern.group_names().position(|own| own == Some(name));
            tag.extend([before, group.map_or("_", |group| groups.get(group).unwrap_or_default())]);
            rest = after;
        }
        Some(tag + rest)
    }
}

fn dotted(text: &str, separators: &[char]) -> String {
    Vec::from_iter(text.split(separators).filter(|part| !part.is_empty())).join(".")
}
