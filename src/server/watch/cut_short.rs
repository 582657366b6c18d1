//! Recognises a configuration that has lost a part by accident. What is left of it may be valid, and
//! yet lack a redaction, or the output without which all records are dropped.

use super::is_credential;
use crate::settings::{Answer, Files, Source};

/// Says what `files` have lost, if they have.
pub fn find(in_force: &Files, files: &Files) -> Option<String> {
    let cut = "was rewritten in place, and has lost its end, as if its writer had died";
    let (source, fault) = (cut_file(in_force, files).map(|source| (source, cut)))
        .or_else(|| Some((lost_include(in_force, files)?, "is still included, but is gone")))?;
    Some(format!("{} {fault}; if that is meant, run `logweir reload`", source.path().display()))
}

/// Fluentd's files load without a file that they include by name.
fn lost_include<'f>(in_force: &Files, files: &'f Files) -> Option<&'f Source> {
    let finds_some = |answer: &Answer| answer.bytes().is_some_and(|paths| !paths.is_empty());
    let is_lost = |(source, new): &(&Source, &Answer)| {
        matches!(source, Source::Pattern { text, .. } if !text.to_string_lossy().contains(['*', '?', '[']))
            && !finds_some(new)
            && in_force.get(source).is_some_and(finds_some)
    };
    files.iter().find(is_lost).map(|(source, _)| source)
}

/// A configuration or script that was rewritten in place, and has lost its end.
fn cut_file<'f>(in_force: &Files, files: &'f Files) -> Option<&'f Source> {
    let is_cut = |source: &Source, new: &Answer| {
        let old = in_force.get(source).filter(|old| new.stamp.is_same_file(&old.stamp))?;
        let (old, new) = (old.bytes()?, new.bytes()?);
        Some(new.len() < old.len() && lacks_end(&code(old), &code(new)))
    };
    let mut scripts = files.iter().filter(|(_, answer)| !is_credential(answer));
    scripts.find(|(source, answer)| is_cut(source, answer) == Some(true)).map(|(source, _)| source)
}

/// The lines that are neither blank nor comments.
fn code(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let counts = |line: &&[u8]| !matches!(line.trim_ascii(), [] | [b'#', ..] | [b'-', b'-', ..]);
    lines.filter(counts).flatten().copied().collect()
}

/// Whether `new` ends as `old` reads at a place before its end, and has shrunk accordingly. The writer
/// may have changed what comes earlier.
fn lacks_end(old: &[u8], new: &[u8]) -> bool {
    let alike_before = |end: usize| {
        old[..end].iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count()
    };
    let (alike, end) =
        (0..=old.len()).map(|end| (alike_before(end), end)).max().unwrap_or_default();
    let breaks = old[end - alike..end].iter().filter(|&&byte| byte == b'\n').count();
    let missing = if new.is_empty() { old } else { &old[end..] }.trim_ascii().len();
    (alike == new.len() || breaks >= 2)
        && missing > 0
        && old.len().saturating_sub(new.len()) >= missing / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "<source>\n  @type forward\n</source>\n\n\
        <match audit.**>\n  @type file\n  path /var/log/audit\n</match>\n\n\
        <match **>\n  @type opensearch\n  index_name logs-prod\n</match>\n# the end\n";

    fn seems_cut(new: &str) -> bool {
        lacks_end(&code(FILE.as_bytes()), &code(new.as_bytes()))
    }

    #[test]
    fn a_file_that_stops_early_is_cut_short_even_if_its_start_has_changed() {
        for end in 0..FILE.rfind("</match>").unwrap() {
            assert!(seems_cut(&FILE[..end]), "{end}");
        }
        let changed = FILE.replace("@type forward", "@type http");
        assert!(seems_cut(&changed[..changed.find("<match **>").unwrap()]));
    }

    #[test]
    fn an_edit_that_keeps_the_end_is_not() {
        for (old, new) in [
            ("# the end\n", ""),
            ("\n# the end\n", ""),
            ("logs-prod", "logs"),
            ("  index_name logs-prod\n", ""),
            ("<match audit.**>\n  @type file\n  path /var/log/audit\n</match>\n", ""),
            ("opensearch\n  index_name logs-prod", "file\n  path /var/log/audit"),
        ] {
            assert!(!seems_cut(&FILE.replace(old, new)), "{old}");
        }
    }
}
