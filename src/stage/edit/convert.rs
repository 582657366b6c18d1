//! Changes the types of values. Each conversion reads the record as it came.

use serde::Deserialize;

use super::cast::{Caster, Manner};
use super::{Edit, Editing, Outcome, Scope};
use crate::codec::scalar::Target;
use crate::event::{Draft, FieldPath, Record};
use crate::metrics::Counter;
use crate::settings::{Error, Node, Result};
use crate::stage::condition::Kind;
use crate::stage::{Failure, StageContext};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    fields: Vec<Conversion>,
    #[serde(default)]
    invalid: Invalid,
    #[serde(default)]
    like: Manner,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversion {
    field: FieldPath,
    #[serde(rename = "type")]
    target: Target,
    to: Option<FieldPath>,
    /// Values of other types are invalid.
    from: Option<Kind>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Invalid {
    #[default]
    Fail,
    Keep,
}

pub struct Convert {
    settings: Settings,
    invalid_values: Counter,
}

pub fn build(node: Node, context: &StageContext<'_>) -> Result<Editing<Convert>> {
    let (scope, settings): (_, Settings) = Scope::read(node, Some("fields"))?;
    if settings.fields.is_empty() {
        return Err(Error::new("convert needs at least one field"));
    }
    let invalid_values = context.metrics.counter(
        "logweir_convert_invalid_values_total",
        "Values that could not be converted.",
        &[("step", context.name)],
    );
    Ok(scope.around(Convert { settings, invalid_values }))
}

impl Edit for Convert {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let Settings { fields, invalid, like } = &self.settings;
        let mut readers: Vec<_> = fields.iter().map(|it| it.field.reader()).collect();
        let mut caster = Caster::new(*like);
        move |_, draft| {
            for (position, (it, reader)) in fields.iter().zip(&mut readers).enumerate() {
                let Some(value) = reader.find(draft.original()) else { continue };
                let is_expected = it.from.is_none() || it.from == Kind::of(value.token());
                let mut is_valid = false;
                let converted = draft.store(|out| {
                    is_valid = is_expected && caster.cast(value, it.target, out).is_some();
                    if !is_valid {
                        out.extend_from_slice(value.encoded());
                    }
                });
                if !is_valid {
                    self.invalid_values.inc();
                    if *invalid == Invalid::Fail {
                        let detail = format!("conversion {} does not fit its value", position + 1);
                        return Err(Failure::new("bad_type", detail));
                    }
                }
                draft.set(it.to.as_ref().unwrap_or(&it.field), converted)?;
            }
            Ok(())
        }
    }
}
