//! The classic format: `[SECTION]` lines, `key value` lines, `@INCLUDE` and `@SET`.
//!
//! Fluent Bit insists on even indentation. Any is taken here, since it carries no meaning.

use std::path::Path;
use std::sync::Arc;

use super::document::{Block, Document, Kind};
use crate::config::build::IntoNode;
use crate::config::with_line_feeds;
use crate::settings::{Span, Spanned, suggestion};

const SECTIONS: [(&str, Kind); 6] = [
    ("SERVICE", Kind::Service),
    ("INPUT", Kind::Input),
    ("FILTER", Kind::Filter),
    ("OUTPUT", Kind::Output),
    ("PARSER", Kind::Parser),
    ("MULTILINE_PARSER", Kind::MultilineParser),
];

pub fn read(path: &Path, text: &str, document: &mut Document) {
    let file: Arc<Path> = path.into();
    // The position of the section that is open. Within it, `None` is one that was refused.
    let mut open: Option<Option<usize>> = None;
    for (written, line) in with_line_feeds(text).lines().zip(1..) {
        let content = written.trim();
        let place = |part: &str| {
            let before = &written[..part.as_ptr().addr() - written.as_ptr().addr()];
            Span { file: file.clone(), line, column: before.chars().count() as u64 + 1 }
        };
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let span = place(content);
        if let Some(header) = content.strip_prefix('[') {
            let (name, rest) = header.split_once(']').unwrap_or((header, "missing"));
            let (name, rest) = (name.trim(), rest.trim_start());
            if !rest.is_empty() && !rest.starts_with('#') {
                document.errors.push(
                    span.error(
                        "expected a section's name in brackets, and then the end of the line",
                    ),
                );
            }
            let kind = SECTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            if kind.is_none() {
                let hint = suggestion(name, &SECTIONS.map(|(name, _)| name));
                document
                    .errors
                    .push(span.error(format!("the section {name:?} is not supported; {hint}")));
            }
            open = Some(
                kind.map(|(_, kind)| document.add(*kind, Block { span, entries: Vec::new() })),
            );
            continue;
        }
        // The line is not repeated, because it may be a password on a line of its own.
        let Some((key, value)) = content.split_once(char::is_whitespace) else {
            document.errors.push(span.error("expected a key, a space and a value"));
            continue;
        };
        let (key, value) = (key.to_lowercase(), value.trim_start());
        let value = Spanned { span: place(value), value: value.to_owned() };
        match (key.as_str(), open) {
            ("@include", _) => document.include(&value),
            ("@set", _) => match value.value.split_once('=') {
                Some((name, text)) => {
                    document.set_variable(name.trim(), value.span.text(text.trim()))
                }
                None => document.errors.push(span.error("expected @SET NAME=VALUE")),
            },
            (_, Some(Some(block))) => {
                document.block_mut(block).entries.push((span.text(key), value.into_node(&span)))
            }
            (_, Some(None)) => {}
            (_, None) => document
                .errors
                .push(span.error("expected a section, such as [INPUT], before this line")),
        }
    }
}
