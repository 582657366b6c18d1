//! Makes what serde derives say what the loader does. Each rule here mirrors one in `settings::de`.

use std::sync::LazyLock;

use regex::Regex;
use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

use crate::settings::schema::switch_words;

type Keywords = Map<String, Value>;

/// Takes out the null that an `Option` adds, since a blank key never counts as absent. A default that
/// a doc comment gives as one value becomes the keyword.
pub fn tidy(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(forms)) = keywords.get_mut("anyOf")
        && let [Value::Object(form), null] = &mut forms[..]
        && null["type"] == "null"
    {
        let form = std::mem::take(form);
        keywords.shift_remove("anyOf");
        for (key, value) in form {
            keywords.entry(key).or_insert(value);
        }
    }
    if let Some(types) = keywords.get_mut("type").filter(|types| types[1] == "null") {
        *types = types[0].take();
    }
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    // These name Rust's number types.
    keywords.shift_remove("format");
    let is_blank = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    if keywords.get("default").is_some_and(is_blank) {
        keywords.shift_remove("default");
    }
    take_default_from_description(keywords);
}

fn take_default_from_description(keywords: &mut Keywords) {
    static STATED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" Default: `([^`]+)`\.$").expect("a constant"));
    let Some(Value::String(about)) = keywords.get_mut("description") else { return };
    *about = about.replace('\n', " ");
    if let Some(stated) = STATED.captures(about) {
        let value = serde_json::from_str(&stated[1]).unwrap_or_else(|_| json!(stated[1]));
        about.truncate(about.len() - stated[0].len());
        keywords.insert("default".to_owned(), value);
    }
}

/// Adds the spellings that all settings of a type have.
pub fn widen(schema: &mut Schema) {
    transform_subschemas(&mut widen, schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    drop_links(keywords);
    let has = |keys: &[&str]| keys.iter().any(|key| keywords.contains_key(*key));
    let more = match keywords.get("type").and_then(Value::as_str) {
        Some("string") if has(&["enum", "const"]) => return widen_choices(keywords),
        // Any scalar is read as the text that it was written as.
        Some("string") if !has(&["pattern"]) => json!({ "type": ["string", "number", "boolean"] }),
        Some("boolean") => or_as_text("boolean", &switch_words(&[true, false]), "true or false"),
        Some("integer") => or_as_text("integer", "^[-+]?[0-9]+$", "a whole number"),
        Some("number") => json!({ "type": ["number", "string"] }),
        // A blank key is an empty map or list.
        Some("object") if !has(&["required", "minProperties", "oneOf"]) => {
            json!({ "type": ["object", "null"] })
        }
        Some("array") => {
            keywords.shift_remove("type");
            let item = keywords.shift_remove("items").unwrap_or(json!({}));
            json!({ "anyOf": [{ "type": ["array", "null"], "items": item }, item] })
        }
        _ => return,
    };
    keywords.extend(more.as_object().cloned().unwrap_or_default());
}

/// Editors show the message in place of the pattern.
fn or_as_text(kind: &str, pattern: &str, expected: &str) -> Value {
    let message = format!("Expected {expected}.");
    json!({ "type": [kind, "string"], "pattern": pattern, "patternErrorMessage": message })
}

/// A choice such as `200` or `1.2` needs no quotes.
fn widen_choices(keywords: &mut Keywords) {
    keywords.shift_remove("type");
    let mut choices = match keywords.shift_remove("enum") {
        Some(Value::Array(choices)) => choices,
        _ => keywords.shift_remove("const").into_iter().collect(),
    };
    let bare = choices.iter().filter_map(|choice| choice.as_str()?.parse::<Value>().ok());
    choices.extend(bare.filter(|value| !value.is_null()).collect::<Vec<_>>());
    keywords.insert("enum".to_owned(), choices.into());
}

/// Links lead into the manual, which an editor does not have.
fn drop_links(keywords: &mut Keywords) {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" See \[[^\]]*\]\([^)]*\)\.|\[([^\]]*)\]\([\w-]+\.md[^)]*\)")
            .expect("a constant")
    });
    if let Some(Value::String(about)) = keywords.get_mut("description") {
        *about = LINK.replace_all(about, "$1").into_owned();
    }
}
