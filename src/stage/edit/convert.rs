//! Changes the types of values. Each conversion reads the record as it came.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cast::{Caster, Manner};
use super::{Edit, Editing, Outcome, OwnSettings, Written};
use crate::codec::scalar::Target;
use crate::event::{Draft, FieldPath, Record};
use crate::metrics::Counter;
use crate::settings::{Error, Result};
use crate::stage::condition::Kind;
use crate::stage::{Failure, StageContext};

/// [Changes the types](editing.md#convert) of values.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The conversions.
    fields: Vec<Conversion>,
    /// With `keep`, a value that cannot be converted goes on as it is. Either way it counts in
    /// `logweir_convert_invalid_values_total`.
    #[serde(default)]
    invalid: Invalid,
    /// `type_converter` or `content_modifier` converts as that Fluent Bit plugin does. The first
    /// reads `12abc` as 12 and finds `0` invalid; the second rounds floats and reads only 32-bit
    /// integers from text.
    #[serde(default)]
    like: Manner,
}

impl OwnSettings for Settings {
    const LIST_KEY: Option<&str> = Some("fields");
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Conversion {
    /// The value to convert.
    field: FieldPath,
    /// The [type](editing.md#convert) to convert it to. Null stays null.
    #[serde(rename = "type")]
    target: Target,
    /// Put the result here, and keep the original.
    to: Option<FieldPath>,
    /// A value of another type than this is invalid.
    from: Option<Kind>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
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

pub fn build(written: Written<Settings>, context: &StageContext<'_>) -> Result<Editing<Convert>> {
    let (scope, settings) = written.read()?;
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
