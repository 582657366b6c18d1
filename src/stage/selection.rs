//! Fields that are picked by their path, or by what their keys look like.

use std::slice;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Failure;
use crate::event::msgpack::same_key;
use crate::event::{Draft, FieldPath, Member, PathPart, Regex, lossy};
use crate::settings::TextOr;

/// A field path, or a map that picks keys. See [Naming fields](editing.md#naming-fields).
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<KeySettings>")]
#[schemars(with = "TextOr<KeySettings>", title = "selector")]
pub enum Selector {
    Field(FieldPath),
    Keys { under: Option<FieldPath>, test: KeyTest },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeySettings {
    /// Just this key.
    key: Option<String>,
    /// All keys that start so.
    prefix: Option<String>,
    /// All keys that the pattern matches.
    matches: Option<Regex>,
    /// For `key` and `prefix`: disregards the case of ASCII letters.
    #[serde(default)]
    ignore_case: bool,
    /// The map to look into. Default: the top.
    under: Option<FieldPath>,
}

pub enum KeyTest {
    Text { text: Box<[u8]>, is_prefix: bool, ignores_case: bool },
    Pattern(Regex),
}

impl TryFrom<TextOr<KeySettings>> for Selector {
    type Error = String;

    fn try_from(written: TextOr<KeySettings>) -> Result<Self, String> {
        let KeySettings { key, prefix, matches, ignore_case, under } = match written {
            TextOr::Text(path) => return path.parse().map(Self::Field),
            TextOr::Map(settings) => settings,
        };
        let text = |text: String, is_prefix| KeyTest::Text {
            text: text.into_bytes().into(),
            is_prefix,
            ignores_case: ignore_case,
        };
        let test = match (key, prefix, matches) {
            (Some(key), None, None) => text(key, false),
            (None, Some(prefix), None) => text(prefix, true),
            (None, None, Some(_)) if ignore_case => {
                return Err("a pattern ignores case with /pattern/i".to_owned());
            }
            (None, None, Some(pattern)) => KeyTest::Pattern(pattern),
            _ => return Err("expected one of `key`, `prefix` and `matches`".to_owned()),
        };
        Ok(Self::Keys { under, test })
    }
}

impl KeyTest {
    #[inline]
    pub fn picks(&self, name: &[u8]) -> Result<bool, Failure> {
        match self {
            Self::Text { text, is_prefix, ignores_case } => {
                let name = if *is_prefix { &name[..name.len().min(text.len())] } else { name };
                Ok(if *ignores_case {
                    name.eq_ignore_ascii_case(text)
                } else {
                    same_key(name, text)
                })
            }
            Self::Pattern(pattern) => pattern.is_match(&lossy(name)).map_err(Failure::regex),
        }
    }
}

/// Selectors, sorted by the map that they look into, so that each map is visited once.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Selector>")]
#[schemars(with = "Vec<Selector>", description = "Any number of fields.")]
pub struct Selection {
    tests: Vec<KeyTest>,
    inner: Vec<(PathPart, Selection)>,
}

impl TryFrom<Vec<Selector>> for Selection {
    type Error = &'static str;

    fn try_from(selectors: Vec<Selector>) -> Result<Self, Self::Error> {
        if selectors.is_empty() {
            return Err("expected at least one field");
        }
        let mut selection = Self::default();
        for selector in selectors {
            match selector {
                Selector::Keys { under, test } => {
                    selection.add(under.as_ref().map_or(&[], FieldPath::parts), test);
                }
                Selector::Field(field) => {
                    let (parents, last) = field.split();
                    let text = last.key().ok_or("expected a field, not an item of a list")?.into();
                    let test = KeyTest::Text { text, is_prefix: false, ignores_case: false };
                    selection.add(parents, test);
                }
            }
        }
        Ok(selection)
    }
}

impl Selection {
    fn add(&mut self, way: &[PathPart], test: KeyTest) {
        let Some((part, rest)) = way.split_first() else { return self.tests.push(test) };
        let position =
            self.inner.iter().position(|(known, _)| known == part).unwrap_or_else(|| {
                self.inner.push((part.clone(), Self::default()));
                self.inner.len() - 1
            });
        self.inner[position].1.add(rest, test);
    }

    pub fn enters_lists(&self) -> bool {
        self.inner.iter().any(|(part, inner)| part.key().is_none() || inner.enters_lists())
    }

    /// Moves the selected members to `taken`.
    pub fn take(&self, draft: &mut Draft<'_>, taken: &mut Vec<Member>) -> Result<(), Failure> {
        draft.take_if(taken, |name, _| self.picks(name))?;
        self.inner.iter().try_for_each(|(part, inner)| {
            draft.within(slice::from_ref(part), |draft| inner.take(draft, taken))
        })
    }

    /// Leaves the selected members and the maps that lead to them, and moves the rest to `taken`.
    pub fn take_others(
        &self,
        draft: &mut Draft<'_>,
        taken: &mut Vec<Member>,
    ) -> Result<(), Failure> {
        draft.take_if(taken, |name, value| {
            let leads_on = value.is_map() && self.inner.iter().any(|(part, _)| part.key() == name);
            Ok::<_, Failure>(!leads_on && !self.picks(name)?)
        })?;
        for (part, inner) in &self.inner {
            if !self.picks(part.key())? {
                draft.within(slice::from_ref(part), |draft| inner.take_others(draft, taken))?;
            }
        }
        Ok(())
    }

    /// Moves the selected members to the start or the end of the map that they are in.
    pub fn reorder(
        &self,
        draft: &mut Draft<'_>,
        to_start: bool,
        scratch: &mut Vec<Member>,
    ) -> Result<(), Failure> {
        scratch.clear();
        draft.take_if(scratch, |name, _| self.picks(name))?;
        draft.put_back(scratch, to_start);
        self.inner.iter().try_for_each(|(part, inner)| {
            draft.within(slice::from_ref(part), |draft| inner.reorder(draft, to_start, scratch))
        })
    }

    #[inline]
    fn picks(&self, name: Option<&[u8]>) -> Result<bool, Failure> {
        let Some(name) = name else { return Ok(false) };
        is_any(&self.tests, |test| test.picks(name))
    }
}

/// [`Iterator::any`] for a test that can fail.
#[inline]
pub fn is_any<T>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, Failure>,
) -> Result<bool, Failure> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
