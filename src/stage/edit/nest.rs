//! `nest` moves fields into a map, and `lift` takes them out of one.

use std::slice;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Edit, Editing, Outcome, OwnSettings, Written};
use crate::event::msgpack::write;
use crate::event::{Draft, FieldPath, Member, Record};
use crate::settings::{Result, Spanned};
use crate::stage::StageContext;
use crate::stage::selection::Selection;

/// [Moves fields](editing.md#nest-and-lift) into a map.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NestSettings {
    /// The fields to move.
    fields: Selection,
    /// The map that gets them. A field whose key is taken there, or by another moved field, gets
    /// [a free key](editing.md#free-keys).
    under: FieldPath,
    /// Discard what is at `under` first. Of moved fields with one key, the last counts.
    #[serde(default)]
    overwrite: bool,
    /// Is taken off the moved keys that have it.
    #[serde(default)]
    remove_prefix: String,
    /// Is put before all moved keys.
    #[serde(default)]
    add_prefix: String,
}

/// [Moves the fields of a map](editing.md#nest-and-lift) up one level.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LiftSettings {
    /// The map, which is then removed. Any other value is left alone.
    field: Spanned<FieldPath>,
    /// Lifted fields replace those with the same keys. Otherwise a field whose new key is taken, or
    /// goes to a later field, stays in the map, which then holds only such fields.
    #[serde(default)]
    overwrite: bool,
    /// Is taken off the moved keys that have it.
    #[serde(default)]
    remove_prefix: String,
    /// Is put before all moved keys.
    #[serde(default)]
    add_prefix: String,
}

impl OwnSettings for NestSettings {}
impl OwnSettings for LiftSettings {}

/// Those of both stages.
struct Settings {
    overwrite: bool,
    remove_prefix: String,
    add_prefix: String,
}

pub struct Nest {
    fields: Selection,
    under: FieldPath,
    settings: Settings,
}

pub struct Lift {
    field: FieldPath,
    settings: Settings,
}

pub fn build(written: Written<NestSettings>, _: &StageContext<'_>) -> Result<Editing<Nest>> {
    let (scope, NestSettings { fields, under, overwrite, remove_prefix, add_prefix }) =
        written.read()?;
    let settings = Settings { overwrite, remove_prefix, add_prefix };
    Ok(scope.around(Nest { fields, under, settings }))
}

pub fn build_lift(written: Written<LiftSettings>, _: &StageContext<'_>) -> Result<Editing<Lift>> {
    let (scope, LiftSettings { field, overwrite, remove_prefix, add_prefix }) = written.read()?;
    if field.value.split().1.key().is_none() {
        return Err(field.span.error("a list has no room for the fields of its item"));
    }
    let settings = Settings { overwrite, remove_prefix, add_prefix };
    Ok(scope.around(Lift { field: field.value, settings }))
}

impl Settings {
    fn renamed(&self, draft: &mut Draft<'_>, mut member: Member) -> Member {
        draft.change_prefix(&mut member, self.remove_prefix.as_bytes(), self.add_prefix.as_bytes());
        member
    }
}

impl Edit for Nest {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let Self { fields, under, settings } = self;
        let mut moved = Vec::new();
        move |_, draft| {
            moved.clear();
            fields.take(draft, &mut moved)?;
            if moved.is_empty() {
                return Ok(());
            }
            moved.iter_mut().for_each(|member| *member = settings.renamed(draft, *member));
            if !settings.overwrite {
                return Ok(draft.merge_renaming(under.parts(), &mut moved)?);
            }
            let empty = draft.store(|out| write::map(out, 0));
            draft.set(under, empty)?;
            Ok(draft.merge(under.parts(), &mut moved, true)?)
        }
    }
}

impl Edit for Lift {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let ((parents, source), settings) = (self.field.split(), &self.settings);
        let (mut moved, mut staying) = (Vec::new(), Vec::new());
        move |_, draft| {
            draft.within(parents, |draft| {
                let Some(map) = draft.get(source).filter(|&map| draft.value(map).is_map()) else {
                    return Ok(());
                };
                moved.clear();
                staying.clear();
                draft.unpack(map, &mut moved);
                if settings.overwrite {
                    moved.iter_mut().for_each(|member| *member = settings.renamed(draft, *member));
                } else {
                    hold_back_clashes(draft, settings, &mut moved, &mut staying);
                }
                // What clashes with nothing but the map itself takes its key.
                if let [only] = staying[..]
                    && let only = settings.renamed(draft, only)
                    && draft.name(only) == source.key()
                {
                    moved.push(only);
                    staying.clear();
                }
                if staying.is_empty() {
                    draft.remove_member(source);
                } else if !moved.is_empty() {
                    let rest = draft.store_map(&staying);
                    draft.within(slice::from_ref(source), |draft| -> Outcome {
                        draft.replace_members(rest);
                        Ok(())
                    })?;
                }
                Ok(draft.merge(&[], &mut moved, true)?)
            })
        }
    }
}

/// Renames `moved`, except that those whose new key is taken go to `staying` as they are. Of
/// several that would get one key, the last does.
fn hold_back_clashes(
    draft: &mut Draft<'_>,
    settings: &Settings,
    moved: &mut Vec<Member>,
    staying: &mut Vec<Member>,
) {
    draft.claim_own_keys();
    moved.reverse();
    moved.retain_mut(|member| {
        let renamed = settings.renamed(draft, *member);
        let is_free = draft.claim_key(renamed);
        staying.extend((!is_free).then_some(*member));
        *member = renamed;
        is_free
    });
    moved.reverse();
    staying.reverse();
}
