//! The JSON Schema of a configuration file, from the settings types in the registry.
//!
//! It is made in two passes. The plain schema has each setting in the one form that its type has, and
//! is what the reference is written from. `forms` then adds the other spellings that the loader takes.

mod forms;
#[cfg(test)]
mod reference;

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::registry::{Kind, Registry};
use crate::config::{File, InputOptions, StepOptions};
use crate::output::PacingSettings;
use crate::settings::schema::{switched, with_keys_of};

impl Registry {
    /// Accepts every YAML file that loads. `check` refuses more: it knows names, files and patterns.
    pub(crate) fn schema(&self) -> Value {
        let mut schema = self.plain_schema();
        forms::widen(&mut schema);
        schema.to_value()
    }

    fn plain_schema(&self) -> Schema {
        // Draft 7 is the one that all editors know.
        let generator = &mut SchemaSettings::draft07().into_generator();
        let mut steps = moves(generator);
        steps.extend(kinds(&self.stages, generator));
        let components = [
            ("input", component::<InputOptions>(kinds(&self.inputs, generator), generator)),
            ("step", component::<StepOptions>(steps, generator)),
            ("output", component::<PacingSettings>(kinds(&self.outputs, generator), generator)),
        ];

        let mut file = File::json_schema(generator).to_value();
        let (keys, named) = (&mut file["properties"], "additionalProperties");
        keys["inputs"][named] = json!({ "$ref": "#/definitions/input" });
        keys["routes"][named]["items"] = json!({ "$ref": "#/definitions/step" });
        keys["outputs"][named] = json!({ "$ref": "#/definitions/output" });
        keys["fluentd"]["$ref"] =
            generator.subschema_for::<super::fluentd::Settings>().to_value()["$ref"].take();

        let mut definitions = generator.take_definitions(false);
        definitions.extend(components.map(|(name, schema)| (name.to_owned(), schema.to_value())));
        let mut schema = json_schema!({ "$schema": generator.settings().meta_schema });
        schema.ensure_object().extend(file.as_object().cloned().unwrap_or_default());
        schema.insert("definitions".to_owned(), definitions.into());
        RecursiveTransform(forms::tidy).transform(&mut schema);
        schema
    }
}

fn kinds<Build>(
    registered: &BTreeMap<&str, Kind<Build>>,
    generator: &mut SchemaGenerator,
) -> Map<String, Value> {
    let schemas = registered.iter().map(|(name, kind)| (name, (kind.schema)(generator)));
    schemas.map(|(name, schema)| ((*name).to_owned(), schema.to_value())).collect()
}

/// The steps that are no stages.
fn moves(generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut names = |about: &str| {
        let mut names = Vec::<String>::json_schema(generator).to_value();
        names["description"] = about.into();
        names
    };
    let to = names("Sends the record to these outputs or [routes](routes.md), and consumes it.");
    let copy_to =
        names("Sends copies to these outputs or [routes](routes.md). The record goes on.");
    let drop = json!({
        "description": "`drop: true` discards the record, and counts it. See [Routes](routes.md).",
        "anyOf": [switched(true, "`true`"), { "type": "object", "additionalProperties": false }],
    });
    [("to", to), ("copy_to", copy_to), ("drop", drop)]
        .into_iter()
        .map(|(name, schema)| (name.to_owned(), schema))
        .collect()
}

/// A map with just one of the kinds, and any of the keys that they all have.
fn component<Options: JsonSchema>(
    kinds: Map<String, Value>,
    generator: &mut SchemaGenerator,
) -> Schema {
    let one_kind: Vec<_> = kinds.keys().map(|kind| json!({ "required": [kind] })).collect();
    let map = json_schema!({
        "type": "object",
        "properties": kinds,
        "additionalProperties": false,
        "oneOf": one_kind,
    });
    with_keys_of::<Options>(map, generator)
}
