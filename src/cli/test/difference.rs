use serde_json::Value;

/// A line for each field that differs. The order of keys does not count. Unless `is_whole`, neither
/// do fields that only `found` has.
pub fn between(path: &str, expected: &Value, found: &Value, is_whole: bool) -> Vec<String> {
    match (expected, found) {
        (Value::Object(expected), Value::Object(found)) => {
            let path = |key: &str| format!("{path}.{}", key.escape_debug());
            let compare = |(key, expected): (&String, &Value)| match found.get(key) {
                Some(found) => between(&path(key), expected, found, is_whole),
                None => vec![format!("{}: expected {expected}, found nothing", path(key))],
            };
            let surplus = found.iter().filter(|(key, _)| is_whole && !expected.contains_key(*key));
            let surplus = surplus
                .map(|(key, found)| format!("{}: expected nothing, found {found}", path(key)));
            expected.iter().flat_map(compare).chain(surplus).collect()
        }
        _ if expected == found => Vec::new(),
        _ => vec![format!("{path}: expected {expected}, found {found}")],
    }
}
