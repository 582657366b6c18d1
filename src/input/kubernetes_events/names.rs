//! The names of namespaces and leases.

use std::sync::LazyLock;

use regex::Regex;
use twox_hash::XxHash3_64;

use crate::settings::{Result, Spanned};

const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;

fn is_plain(letter: char) -> bool {
    letter.is_ascii_lowercase() || letter.is_ascii_digit()
}

fn is_label(text: &str) -> bool {
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|letter| is_plain(letter) || letter == '-')
}

pub fn namespace(Spanned { value, span }: Spanned<String>) -> Result<String> {
    if is_label(&value) && value.len() <= MAX_LABEL {
        return Ok(value);
    }
    Err(span.error(format!(
        "{value:?} is no namespace's name: up to {MAX_LABEL} small letters, digits and inner dashes"
    )))
}

fn is_lease(text: &str) -> bool {
    text.split('.').all(is_label) && text.len() <= MAX_NAME
}

pub fn lease(Spanned { value, span }: Spanned<String>) -> Result<String> {
    if is_lease(&value) {
        return Ok(value);
    }
    Err(span.error(format!(
        "{value:?} is no Lease's name: up to {MAX_NAME} small letters, digits, and inner dashes and dots"
    )))
}

/// The same on all pods of one workload, and different for any other workload or input. Two that
/// shared a Lease by accident would each get only a part of the events.
pub fn default_lease(host: &str, input: &str) -> String {
    // What Kubernetes appends: a Deployment's hash, five random characters, or an ordinal.
    static POD_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
        let random = "[bcdfghjklmnpqrstvwxz2456789]";
        Regex::new(&format!("((-{random}{{6,10}})?-{random}{{5}}|-[0-9]+)$")).expect("a constant")
    });
    let pod = host.split('.').next().unwrap_or(host);
    let name = format!("{}-{input}", POD_SUFFIX.replace(pod, ""));
    if is_lease(&name) {
        return name;
    }
    let plain = name.to_ascii_lowercase().replace(|letter| !is_plain(letter), "-");
    let plain = plain[..plain.len().min(MAX_NAME - 9)].trim_start_matches('-');
    format!("{plain}-{:08x}", XxHash3_64::oneshot(name.as_bytes()) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_of_a_workload_share_a_lease_and_nobody_else_does() {
        for (pod, lease) in [
            ("logweir-0", "logweir-events"),
            ("logweir-12.logweir.logs.svc", "logweir-events"),
            ("audit-logweir-0", "audit-logweir-events"),
            ("logweir-2-0", "logweir-2-events"),
            ("fluent-bit-7d9c6b5f48-x2x7k", "fluent-bit-events"),
            ("fluent-bit-24567", "fluent-bit-events"),
            ("laptop", "laptop-events"),
        ] {
            assert_eq!(default_lease(pod, "events"), lease);
        }
        let inputs = ["a-b", "a_b", "A-b", "a.b", "a..b", "é", &"x".repeat(300)];
        let leases = inputs.map(|input| default_lease("logweir-0", input));
        assert!(leases.iter().all(|name| is_lease(name)), "{leases:?}");
        assert_eq!(std::collections::BTreeSet::from(leases).len(), inputs.len());
    }
}
