//! `nest` moves fields into a map, and `lift` takes them out of one.

use std::slice;

use serde::Deserialize;

use super::{Edit, Editing, Outcome, Scope};
use crate::event::msgpack::write;
use crate::event::{Draft, FieldPath, Member, Record};
use crate::settings::{Error, Node, Result, Spanned};
use crate::stage::StageContext;
use crate::stage::selection::Selection;

/// Those of both stages.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    fields: Option<Selection>,
    under: Option<FieldPath>,
    field: Option<Spanned<FieldPath>>,
    /// Without it, no value is lost.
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

pub fn build(node: Node, _: &StageContext<'_>) -> Result<Editing<Nest>> {
    let (scope, mut settings): (_, Settings) = Scope::read(node, None)?;
    match (settings.fields.take(), settings.under.take(), &settings.field) {
        (Some(fields), Some(under), None) => Ok(scope.around(Nest { fields, under, settings })),
        _ => Err(Error::new("nest needs `fields` and `under`, and takes no `field`")),
    }
}

pub fn build_lift(node: Node, _: &StageContext<'_>) -> Result<Editing<Lift>> {
    let (scope, mut settings): (_, Settings) = Scope::read(node, None)?;
    let (Some(field), None, None) = (settings.field.take(), &settings.fields, &settings.under)
    else {
        return Err(Error::new("lift needs `field`, and takes no `fields` or `under`"));
    };
    if field.value.split().1.key().is_none() {
        return Err(field.span.error("a list has no room for the fields of its item"));
    }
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
