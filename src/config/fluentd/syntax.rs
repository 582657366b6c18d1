//! The text of a fluent.conf, as nested sections of keys and values.
//!
//! A section within another is an entry whose key is its name in angle brackets. Of a repeated key
//! the last value counts, in the place of the first. Quotes, escapes and `"#{...}"` are resolved
//! here, so values are final. After a fault the rest of its line is passed over.

use std::path::Path;
use std::sync::Arc;

use super::document::{Document, Origin};
use super::embedded;
use crate::config::build::IntoNode;
use crate::config::section::Text;
use crate::config::with_line_feeds;
use crate::expression::evaluate_at_load;
use crate::settings::{Content, Node, Result, Span};

/// The key under which a section holds what follows its name.
pub const ARGUMENT: &str = "<>";
pub const MAX_DEPTH: usize = 32;
const BLANKS: [char; 2] = [' ', '\t'];

/// The entries of a section that is being read, perhaps from several files.
#[derive(Default)]
pub struct Entries(pub Vec<(Text, Node)>, foldhash::HashMap<String, usize>);

impl Entries {
    fn set(&mut self, key: Text, value: Node) {
        match *self.1.entry(key.value.clone()).or_insert(self.0.len()) {
            place if place < self.0.len() => self.0[place] = (key, value),
            _ => self.0.push((key, value)),
        }
    }
}

/// `depth` counts the sections and includes around this text.
pub fn read(path: &Path, text: &str, depth: usize, entries: &mut Entries, document: &mut Document) {
    let text = with_line_feeds(text);
    let mut reader = Reader { file: path.into(), rest: &text, line: 1, column: 1, document };
    reader.body(None, depth, entries);
}

struct Reader<'t> {
    file: Arc<Path>,
    rest: &'t str,
    line: u64,
    column: u64,
    document: &'t mut Document,
}

impl<'t> Reader<'t> {
    fn here(&self) -> Span {
        Span { file: self.file.clone(), line: self.line, column: self.column }
    }

    fn take(&mut self, bytes: usize) -> &'t str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        for c in taken.chars() {
            (self.line, self.column) =
                if c == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        taken
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'t str {
        self.take(self.rest.find(ends).unwrap_or(self.rest.len()))
    }

    fn next_char(&mut self) -> Option<char> {
        self.take(self.rest.ceil_char_boundary(1)).chars().next()
    }

    fn skip(&mut self, start: &str) -> bool {
        self.rest.starts_with(start) && !self.take(start.len()).is_empty()
    }

    fn skip_blanks(&mut self) {
        self.take_until(|c| !BLANKS.contains(&c));
    }

    fn skip_line(&mut self) {
        self.take_until(|c| c == '\n');
    }

    fn skip_spacing(&mut self) {
        self.take_until(|c| !c.is_ascii_whitespace());
        while self.rest.starts_with('#') {
            self.skip_line();
            self.take_until(|c| !c.is_ascii_whitespace());
        }
    }

    fn end_line(&mut self, after: &str) -> Result<()> {
        self.skip_blanks();
        match self.rest.chars().next() {
            None | Some('\n' | '#') => Ok(()),
            Some(_) => Err(self.here().error(format!("the line must end after {after}"))),
        }
    }

    fn fault(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.document.errors.push(error);
            self.skip_line();
        }
    }

    /// Reads up to the end tag of `open`, or to the end of the file.
    fn body(&mut self, open: Option<&Text>, depth: usize, entries: &mut Entries) {
        loop {
            self.skip_spacing();
            let start = self.here();
            if self.rest.is_empty() {
                let unclosed =
                    |open: &Text| open.span.error(format!("</{}> is missing", open.value));
                return self.fault(open.map(unclosed).map_or(Ok(()), Err));
            }
            let outcome = if self.skip("</") {
                let outcome = self.end_tag(open, &start);
                if open.is_some() {
                    return self.fault(outcome);
                }
                outcome
            } else if self.skip("<") {
                self.section(start, depth).map(|entry| entries.0.push(entry))
            } else {
                self.parameter(open.is_none(), depth, entries)
            };
            self.fault(outcome);
        }
    }

    fn name(&mut self) -> &'t str {
        self.take_until(|c| !c.is_ascii_alphanumeric() && c != '_')
    }

    fn end_tag(&mut self, open: Option<&Text>, start: &Span) -> Result<()> {
        let name = self.name();
        self.skip_blanks();
        match open {
            None => Err(start.error(format!("</{name}> closes no section"))),
            Some(open) if open.value == name && self.skip(">") => self.end_line("an end tag"),
            Some(open) => Err(start.error(format!(
                "expected </{}>, for the section in line {}",
                open.value, open.span.line
            ))),
        }
    }

    fn section(&mut self, span: Span, depth: usize) -> Result<(Text, Node)> {
        let name = span.text(self.name());
        if name.value.is_empty() {
            return Err(span.error("expected a section's name directly after <"));
        }
        if depth >= MAX_DEPTH {
            self.rest = "";
            return Err(span.error(format!("sections and includes nest over {MAX_DEPTH} deep")));
        }
        let mut entries = Entries::default();
        let opening = self.argument().and_then(|argument| {
            entries.set(name.span.text(ARGUMENT), argument);
            self.end_line("a section's opening tag")
        });
        self.fault(opening);
        self.body(Some(&name), depth + 1, &mut entries);
        let members = entries.0.into_iter().map(|(key, value)| (key.into_node(&span), value));
        let node = Node { content: Content::Map(members.collect()), span: span.clone() };
        Ok((name.map(|name| format!("<{name}>")), node))
    }

    fn argument(&mut self) -> Result<Node> {
        self.skip_spacing();
        let span = self.here();
        let argument = match self.quoted()? {
            Some(text) => text.unwrap_or_default(),
            None => self.take_until(|c| c == '>' || c == '\n').trim_end().to_owned(),
        };
        self.skip_spacing();
        match self.skip(">") {
            true => Ok(argument.into_node(&span)),
            false => Err(span.error("the section's opening tag lacks its >")),
        }
    }

    fn parameter(&mut self, is_top: bool, depth: usize, entries: &mut Entries) -> Result<()> {
        let span = self.here();
        let key = match self.quoted()? {
            Some(key) => key.unwrap_or_default(),
            None => self.take_until(|c| c.is_ascii_whitespace()).to_owned(),
        };
        if key.contains('\u{a0}') {
            return Err(span.error("this line has a no-break space; type a plain one"));
        }
        self.skip_blanks();
        let place = self.here();
        let value = match self.quoted()? {
            Some(text) => text,
            None if self.rest.starts_with(['[', '{']) && key != "@include" => Some(self.json()?),
            None => Some(self.bare().to_owned()),
        };
        self.end_line("the closing quote or bracket; put the whole value in single quotes")?;
        match value {
            Some(value) if key == "@include" || (is_top && key == "include") => {
                self.document.include(&Text { value, span: place }, depth + 1, entries);
            }
            Some(value) => entries.set(Text { value: key, span }, value.into_node(&place)),
            None => {}
        }
        Ok(())
    }

    /// A `#` starts a comment only after a blank within the value.
    fn bare(&mut self) -> &'t str {
        let line = self.rest.split('\n').next().unwrap_or_default();
        let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with(BLANKS));
        self.take(comment.map_or(line, |(at, _)| &line[..at]).trim_end_matches(BLANKS).len())
    }

    /// `None` without a quote here, and `Some(None)` for a value that asks for the default.
    fn quoted(&mut self) -> Result<Option<Option<String>>> {
        let span = self.here();
        if self.skip("'") {
            self.single_quoted(&span).map(Some).map(Some)
        } else if self.skip("\"") {
            self.double_quoted(&span).map(Some)
        } else {
            Ok(None)
        }
    }

    fn single_quoted(&mut self, span: &Span) -> Result<String> {
        let mut text = String::new();
        loop {
            text.push_str(self.take_until(|c| "'\\\n".contains(c)));
            if self.skip("'") {
                return Ok(text);
            } else if self.skip("\\'") {
                text.push('\'');
            } else if self.skip("\\\\") || self.skip("\\") {
                text.push('\\');
            } else {
                return Err(span.error("the single quote is not closed in its line"));
            }
        }
    }

    fn double_quoted(&mut self, span: &Span) -> Result<Option<String>> {
        let (mut text, mut is_set, mut fault) = (String::new(), true, None);
        let opening = self.rest;
        loop {
            let place = self.here();
            match self.next_char() {
                None => return Err(span.error("the double quote is not closed")),
                Some('"') => return fault.map_or(Ok(is_set.then_some(text)), Err),
                Some('\\') => match self.escape(&place) {
                    Ok(escaped) => text.extend(escaped),
                    Err(error) => fault = fault.or(Some(error)),
                },
                Some('#') if self.skip("{") => {
                    let is_first = opening.len() == self.rest.len() + 2;
                    let length = embedded::length(self.rest)
                        .ok_or_else(|| place.error("the #{ is not closed"))?;
                    let code = self.take(length);
                    self.skip("}");
                    let is_whole = is_first && self.rest.starts_with('"');
                    let variable = embedded::sole_variable(code).filter(|_| is_whole);
                    self.document.note_origin(span, Origin { variable });
                    match evaluate_at_load(code) {
                        Ok(Some(value)) => text.push_str(&value),
                        Ok(None) => is_set = false,
                        Err(cause) => fault = fault.or(Some(place.error(cause))),
                    }
                }
                Some(c) => text.push(c),
            }
        }
    }

    /// After a backslash. One at the end of a line joins the next.
    fn escape(&mut self, place: &Span) -> Result<Option<char>> {
        Ok(match self.next_char() {
            None | Some('\n') => None,
            Some('r') => Some('\r'),
            Some('n') => Some('\n'),
            Some('t') => Some('\t'),
            Some('f') => Some('\x0c'),
            Some('b') => Some('\x08'),
            Some('0') => Some('\0'),
            Some(c) if c.is_ascii_alphanumeric() => {
                return Err(place
                    .error("this escape is unknown; double the backslash, or use single quotes"));
            }
            other => other,
        })
    }

    /// A JSON list or map, which may span lines and hold comments, on one line.
    fn json(&mut self) -> Result<String> {
        let (span, start) = (self.here(), (self.rest, self.line, self.column));
        let (mut text, mut depth, mut in_string) = (String::new(), 0_usize, false);
        while let Some(c) = self.next_char() {
            match c {
                // Ruby takes an unknown escape for the character itself.
                '\\' if in_string => {
                    let escaped = self.next_char().unwrap_or_default();
                    text.extend("\"\\/bfnrtu".contains(escaped).then_some('\\'));
                    text.push(escaped);
                    continue;
                }
                '#' if !in_string => {
                    self.skip_line();
                    continue;
                }
                '"' => in_string = !in_string,
                '[' | '{' if !in_string => depth += 1,
                ']' | '}' if !in_string => depth -= 1,
                '<' if !in_string => break,
                '\n' if in_string => break,
                _ => {}
            }
            text.push(c);
            if depth == 0 {
                break;
            }
        }
        match serde_json::from_str::<serde_json::Value>(&text) {
            Ok(value) => Ok(value.to_string()),
            Err(error) => {
                if depth > 0 {
                    (self.rest, self.line, self.column) = start;
                }
                Err(span.error(format!(
                    "a value that starts with [ or {{ must be JSON, or stand in quotes: {error} of the value"
                )))
            }
        }
    }
}
