//! The keys that keep fields, senders or records from going where they should not.
//!
//! Fluentd passes over one that is misspelled or misplaced, and all seems to work. Here that is an error.

use super::section::Section;

/// Those by which a filter takes something out of records.
const HIDING: &[&str] = &["remove_keys", "keep_keys", "whitelist_keys", "<replace>"];

/// Whoever writes one of these, in any section, counts on it.
const UNMISTAKABLE: &[&str] =
    &["<exclude>", "<filter>", "<security>", "<transport>", "shared_key", "client_cert_auth"];

/// These may be mere leftovers in a section that does not take them.
const OTHERS: &[&str] = &[
    "<auth>",
    "<client>",
    "<record>",
    "<regexp>",
    "allow_anonymous_source",
    "exclude_path",
    "remove_key_name_field",
    "renew_record",
    "require_ack_response",
    "scheme",
    "transport",
    "user_auth",
];

const MISPLACED: &str = "it has no effect in this place, so move or remove it";

/// Why an unknown `key` cannot be passed over, in a section that takes the keys `known`.
pub fn objection(key: &str, known: &[String]) -> Option<String> {
    let bare = |name: &str| name.trim_matches(['<', '>', '@']).to_lowercase();
    let is_meant = |guard: &&&str| {
        strsim::osa_distance(&bare(key), &bare(guard)) <= if guard.len() > 12 { 2 } else { 1 }
    };
    let strict = || HIDING.iter().chain(UNMISTAKABLE);
    let is_known = |guard: &&&str| **guard != key && known.iter().any(|it| it == **guard);
    match strict().chain(OTHERS).filter(is_known).find(is_meant) {
        Some(guard) => Some(format!("did you mean `{guard}`?")),
        None => strict().find(|guard| **guard == key).map(|_| MISPLACED.to_owned()),
    }
}

pub fn is_hiding_key(key: &str) -> bool {
    HIDING.contains(&key)
}

/// Whether a filter whose keys are not taken yet takes something out of records.
pub fn hides(filter: &Section<'_>) -> bool {
    filter.keys().iter().any(|key| is_hiding_key(key))
}
