//! What the `tail` inputs of Fluentd and Fluent Bit have in common.

use twox_hash::XxHash3_64;

use super::section::Text;

/// The working directory, if any of the paths starts there.
pub fn folder(paths: &Text, delimiter: &str) -> Option<String> {
    paths.items(delimiter).find(|path| !path.value.starts_with('/'))?;
    Some(std::env::current_dir().ok()?.display().to_string())
}

/// A name for an input's positions that does not depend on its place in the file.
pub fn positions(identity: [Option<&Text>; 2]) -> String {
    let texts = identity.map(|text| text.map_or("", |text| &text.value));
    format!("{:016x}", XxHash3_64::oneshot(texts.join("\n").as_bytes()))
}
