//! What the JSON Schema says about the shapes that all settings are made of.
//!
//! A settings type derives `JsonSchema` and describes its plain form. The shorthands that every type
//! has are added later, by the server's `schema`. Doc comments are what users read: one that ends in
//! `Default: ...` states a default that the type cannot show. A type with a `title` is described once
//! in the reference, and named elsewhere.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{Node, Pairs, Spanned, TextOr};

/// Describes a node that is read by hand, as one type or the other.
pub struct Either<A, B>(PhantomData<(A, B)>);

macro_rules! shapes {
    ($($shape:ident <$($part:ident),*>: $schema:expr;)*) => {$(
        impl<$($part: JsonSchema),*> JsonSchema for $shape<$($part),*> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                [stringify!($shape).into(), $($part::schema_id()),*].map(Cow::into_owned).join("_").into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    )*};
}

shapes! {
    Node<>: |_| json_schema!({});
    Spanned<T>: SchemaGenerator::subschema_for::<T>;
    TextOr<T>: Either::<String, T>::json_schema;
    Either<A, B>: |generator| json_schema!({
        "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()],
    });
    Pairs<K, V>: |generator| json_schema!({
        "type": "object",
        "additionalProperties": generator.subschema_for::<V>(),
        "minProperties": 1,
    });
}

/// Adds the optional keys of `T` to the schema of a map.
pub fn with_keys_of<T: JsonSchema>(mut map: Schema, generator: &mut SchemaGenerator) -> Schema {
    if let (Some(Value::Object(own)), Some(Value::Object(more))) =
        (map.get_mut("properties"), T::json_schema(generator).remove("properties"))
    {
        own.extend(more);
    }
    map
}

/// Lets the list under `key` stand for the whole map.
pub fn or_just_the_list(mut map: Schema, key: &str) -> Schema {
    let about = map.remove("description").unwrap_or_default();
    let about = about.as_str().unwrap_or_default();
    // The type is in brackets so that one item does not pass for the list.
    let list = json!({ "type": ["array"], "items": map.as_value()["properties"][key]["items"] });
    json_schema!({
        "description": format!("{about} A list in place of the settings stands for `{key}`."),
        "anyOf": [list, map],
    })
}

/// The boolean that a word means.
pub fn switch(word: &str) -> Option<bool> {
    match &*word.to_ascii_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The pattern of the words that mean one of these values, in any letter case.
pub fn switch_words(values: &[bool]) -> String {
    let words = values.iter().map(|&on| if on { "true|yes|on" } else { "false|no|off" });
    let any_case = |c: char| match c {
        '|' => c.to_string(),
        _ => format!("[{c}{}]", c.to_ascii_uppercase()),
    };
    let words = words.collect::<Vec<_>>().join("|");
    format!("^({})$", words.chars().map(any_case).collect::<String>())
}

/// Just one of the two booleans, in all its spellings.
pub fn switched(on: bool, title: &str) -> Value {
    let words = json!({ "type": "string", "pattern": switch_words(&[on]) });
    json!({ "title": title, "anyOf": [{ "const": on }, words] })
}
