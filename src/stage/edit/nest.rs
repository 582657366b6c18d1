//! `nest` moves fields into a map, and `lift` takes them out of one.

use serde::Deserialize;

use super::{Edit, Editing, Outcome, Scope};
use crate::event::msgpack::write;
use crate::event::{Draft, FieldPath, Member, Record};
use crate::settings::{Node, Result, Spanned};
use crate::stage::StageContext;
use crate::stage::selection::Selection;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nest {
    fields: Selection,
    under: FieldPath,
    /// Replaces what is at `under`, where the fields would join it.
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    remove_prefix: String,
    #[serde(default)]
    add_prefix: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lift {
    field: Spanned<FieldPath>,
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    remove_prefix: String,
    #[serde(default)]
    add_prefix: String,
}

pub fn build(node: Node, _: &StageContext<'_>) -> Result<Editing<Nest>> {
    Scope::read(node, None).map(|(scope, nest)| scope.around(nest))
}

pub fn build_lift(node: Node, _: &StageContext<'_>) -> Result<Editing<Lift>> {
    let (scope, lift): (_, Lift) = Scope::read(node, None)?;
    if lift.field.value.split().1.key().is_none() {
        return Err(lift.field.span.error("a list has no room for the fields of its item"));
    }
    Ok(scope.around(lift))
}

fn change_prefixes(draft: &mut Draft<'_>, members: &mut [Member], removed: &str, added: &str) {
    for member in members {
        draft.change_prefix(member, removed.as_bytes(), added.as_bytes());
    }
}

impl Edit for Nest {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let mut moved = Vec::new();
        move |_, draft| {
            moved.clear();
            self.fields.take(draft, &mut moved)?;
            if moved.is_empty() {
                return Ok(());
            }
            change_prefixes(draft, &mut moved, &self.remove_prefix, &self.add_prefix);
            if self.overwrite {
                let empty = draft.store(|out| write::map(out, 0));
                draft.set(&self.under, empty)?;
            }
            Ok(draft.merge(self.under.parts(), &mut moved, true)?)
        }
    }
}

impl Edit for Lift {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let (parents, source) = self.field.value.split();
        let mut moved = Vec::new();
        move |_, draft| {
            draft.within(parents, |draft| {
                let Some(map) = draft.get(source).filter(|&map| draft.value(map).is_map()) else {
                    return Ok(());
                };
                moved.clear();
                draft.unpack(map, &mut moved);
                change_prefixes(draft, &mut moved, &self.remove_prefix, &self.add_prefix);
                if !self.overwrite {
                    draft.merge(&[], &mut moved, false)?;
                    // The map stays, so that the values which found no room are not lost.
                    if moved.iter().any(|&member| draft.name(member) != source.key()) {
                        return Ok(());
                    }
                }
                draft.remove_member(source);
                Ok(draft.merge(&[], &mut moved, true)?)
            })
        }
    }
}
