//! The stages that edit fields, and what they share: `if`, `in`, and the loop over a batch.

mod cast;
pub mod convert;
pub mod dedot;
pub mod flatten;
mod keys;
pub mod modify;
pub mod nest;
pub mod rename_keys;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::HashMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::condition::{Conditions, Place};
use super::{Emitter, Failure, Stage, StageFactory};
use crate::event::{Batch, Draft, EditError, Entry, MAX_GROUP_BYTES, Record, Slice};
use crate::settings::{self, Content, Node, schema};

type Outcome<T = ()> = Result<T, Failure>;

pub trait Edit: Send + Sync + 'static {
    /// What edits each record of one batch. It may keep what neighbours have in common.
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome;

    fn drops_empty(&self) -> bool {
        false
    }
}

impl From<EditError> for Failure {
    fn from(error: EditError) -> Self {
        let reason = match error {
            EditError::Blocked => "not_a_map",
            EditError::TooDeep => "too_deep",
        };
        Self::new(reason, error)
    }
}

/// The settings that each of these stages has.
#[derive(Default, Deserialize, JsonSchema)]
struct Scope {
    /// All must hold. Other records pass unchanged.
    #[serde(default, rename = "if")]
    conditions: Conditions,
    /// The map to edit.
    #[serde(default, rename = "in")]
    place: Place,
}

/// A stage's own settings, which stand beside those of [`Scope`].
pub trait OwnSettings: DeserializeOwned + JsonSchema {
    /// A list in place of the settings stands for a map with that list under this key.
    const LIST_KEY: Option<&str> = None;
}

/// A [`Scope`] and an `S` in one map.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Written<S>(Node, PhantomData<S>);

impl<S: OwnSettings> JsonSchema for Written<S> {
    fn schema_name() -> Cow<'static, str> {
        S::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let both = schema::with_keys_of::<Scope>(S::json_schema(generator), generator);
        S::LIST_KEY.into_iter().fold(both, schema::or_just_the_list)
    }
}

impl<S: OwnSettings> Written<S> {
    fn read(self) -> settings::Result<(Scope, S)> {
        let Self(node, _) = self;
        let here = |content| Node { content, span: node.span.clone() };
        let (scope, own) = match (&node.content, S::LIST_KEY) {
            (Content::List(_), Some(key)) => {
                (Scope::default(), vec![(here(Content::Text(key.into())), node.clone())])
            }
            (Content::Null, _) => (Scope::default(), Vec::new()),
            _ => {
                let (scope, own) = node.partition(&["if", "in"])?;
                (scope.parse()?, own)
            }
        };
        Ok((scope, here(Content::Map(own.into())).parse()?))
    }
}

impl Scope {
    fn around<E>(self, edit: E) -> Editing<E> {
        Editing(Arc::new((self, edit)))
    }
}

pub struct Editing<E>(Arc<(Scope, E)>);

impl<E: Edit> StageFactory for Editing<E> {
    fn instantiate(&self) -> settings::Result<Box<dyn Stage>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

impl<E: Edit> Stage for Editing<E> {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (scope, edit) = &*self.0;
        let mut judge = scope.conditions.all();
        let mut run = Run {
            editor: edit.editor(),
            draft: Draft::default(),
            place: scope.place,
            has_room: scope.place != Place::Body,
            groups: HashMap::default(),
        };
        for record in batch.records() {
            let outcome = judge.holds(record).and_then(|applies| {
                if !applies {
                    return Ok(Some(*record.entry));
                }
                let entry = run.edit(record, out)?;
                Ok((!(edit.drops_empty() && run.draft.is_empty())).then_some(entry))
            });
            match outcome {
                Ok(Some(entry)) => out.pass(entry),
                Ok(None) => out.discard(record.entry, "empty"),
                Err(failure) => out.fail(record, failure),
            }
        }
    }
}

/// The work on one batch.
struct Run<'a, F> {
    editor: F,
    draft: Draft<'a>,
    place: Place,
    /// Room for changed bodies is made at the first change, since there may be none.
    has_room: bool,
    /// A group is edited once, and its records go on sharing it.
    groups: HashMap<Slice, Outcome<Slice>>,
}

impl<'a, F: FnMut(Record<'a>, &mut Draft<'a>) -> Outcome> Run<'a, F> {
    #[inline]
    fn edit(&mut self, record: Record<'a>, out: &mut Emitter<'_>) -> Outcome<Entry> {
        let mut entry = *record.entry;
        match self.place {
            Place::Body => entry.body = self.rewrite(record, entry.body, out)?,
            Place::Metadata => entry.metadata = self.rewrite(record, entry.metadata, out)?,
            Place::Group if entry.group.is_empty() => {}
            Place::Group => {
                if !self.groups.contains_key(&entry.group) {
                    let edited = self.rewrite(record, entry.group, out);
                    self.groups.insert(entry.group, edited);
                }
                entry.group = self.groups[&entry.group].clone()?;
            }
        }
        Ok(entry)
    }

    /// Gives `unchanged` back if there was nothing to do.
    fn rewrite(
        &mut self,
        record: Record<'a>,
        unchanged: Slice,
        out: &mut Emitter<'_>,
    ) -> Outcome<Slice> {
        self.draft.open(self.place.of(record));
        (self.editor)(record, &mut self.draft)?;
        if !self.draft.is_changed() {
            return Ok(unchanged);
        }
        if !std::mem::replace(&mut self.has_room, true) {
            out.expect_edits();
        }
        let mut size = 0;
        let written = out.write(|out| {
            let start = out.len();
            self.draft.write(out);
            size = out.len() - start;
        });
        if self.place == Place::Group && size > MAX_GROUP_BYTES {
            let detail = format!("the group would have {size} bytes, of at most {MAX_GROUP_BYTES}");
            return Err(Failure::new("too_large", detail));
        }
        Ok(written)
    }
}
