//! What `logweir buffer import` must know to take an output's chunks over.

use crate::config::build::{IntoNode, Map};
use crate::config::fluentd::section::{Section, Text};
use crate::settings::Node;

#[derive(Default)]
pub struct Leftovers {
    /// Where the chunks are if nothing else says so.
    usual_path: Option<Text>,
    /// Of the format `single_value`.
    line_field: Option<Text>,
}

impl Leftovers {
    /// Only looks at the section. These outputs' chunks hold their text; those of `file` lie beside
    /// its files.
    pub fn of(kind: &str, section: &Section<'_>) -> Self {
        if !["file", "http"].contains(&kind) {
            return Self::default();
        }
        let (format, kind) = match section.clone().children("format").pop() {
            Some(child) => (child.section, "@type"),
            None => (section.clone(), "format"),
        };
        let single = format.peek(kind).filter(|kind| kind.value == "single_value");
        let field =
            |kind: Text| format.peek("message_key").unwrap_or(kind.map(|_| "message".to_owned()));
        Self { usual_path: section.peek("path"), line_field: single.map(field) }
    }

    /// The setting `fluentd_buffer`.
    pub fn settings(self, empty: Map, path: Option<Text>, route: Option<String>) -> Option<Node> {
        let (path, span) = (path.or(self.usual_path), empty.span.clone());
        if route.is_none() && self.line_field.is_none() {
            return path.map(|path| path.into_node(&span));
        }
        let settings = empty.maybe("path", path).maybe("route", route);
        Some(settings.maybe("line_field", self.line_field).into_node(&span))
    }
}
