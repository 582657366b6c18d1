//! A record's labels or its structured metadata, as a JSON object.

use crate::codec::json::{self, Encoder};
use crate::event::msgpack::{Token, Value};
use crate::event::{Draft, Features, FieldPath, Record, Renderer, Template};
use crate::settings::{Pairs, Result, Spanned};

/// Of labels with one name, the last counts, in the order of these fields.
pub struct Labels {
    /// Fields that leave the record.
    moved: Vec<(Vec<u8>, FieldPath)>,
    /// Maps whose members are taken.
    maps: Vec<FieldPath>,
    templates: Vec<(Vec<u8>, Template)>,
    /// Passes over other values of those fields and members, rather than take their JSON.
    only_text: bool,
}

impl Labels {
    pub fn new(
        moved: Option<Pairs<String, FieldPath>>,
        maps: Vec<FieldPath>,
        templates: Option<Pairs<String, Spanned<String>>>,
        only_text: bool,
    ) -> Result<Self> {
        let name = |text: String| valid_name(text.as_bytes()).collect();
        let templates = templates.into_iter().flat_map(|pairs| pairs.0).map(|(key, text)| {
            let template = Template::parse(&text.value, &Features::default());
            Ok((name(key), template.map_err(|cause| text.span.error(cause))?))
        });
        let moved = moved.into_iter().flat_map(|pairs| pairs.0);
        Ok(Self {
            moved: moved.map(|(key, field)| (name(key), field)).collect(),
            maps,
            templates: templates.collect::<Result<_>>()?,
            only_text,
        })
    }

    /// A writer for the records of one batch.
    pub fn writer<'a>(&self) -> LabelWriter<'_, 'a> {
        let renderers = self.templates.iter().map(|(_, template)| template.renderer()).collect();
        let (encoder, name, text, nested) = Default::default();
        LabelWriter { labels: self, renderers, encoder, name, text, nested }
    }
}

/// Loki takes letters, digits and `_`, and no digit first.
fn valid_name(name: &[u8]) -> impl Iterator<Item = u8> {
    let start = name.first().is_none_or(u8::is_ascii_digit).then_some(b'_');
    let rest = name.iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' });
    start.into_iter().chain(rest)
}

pub struct LabelWriter<'l, 'a> {
    labels: &'l Labels,
    renderers: Vec<Renderer<'l, 'a>>,
    encoder: Encoder,
    name: Vec<u8>,
    text: String,
    nested: Vec<u8>,
}

impl<'a> LabelWriter<'_, 'a> {
    /// `draft` is what is left of the record. Empty values are left out, as Loki would leave them.
    pub fn write(&mut self, record: Record<'a>, draft: &mut Draft<'a>, out: &mut Vec<u8>) {
        let (labels, object) = (self.labels, self.encoder.begin());
        for (name, field) in &labels.moved {
            if let Some(found) = draft.find(field) {
                self.write_member(name, draft.value(found), out);
                draft.remove(field).expect("the field was found");
            }
        }
        for map in labels.maps.iter().filter_map(|field| draft.find(field)) {
            for (key, value) in draft.value(map).members() {
                key.token().bytes().into_iter().for_each(|key| self.write_member(key, value, out));
            }
        }
        for ((name, _), renderer) in labels.templates.iter().zip(&mut self.renderers) {
            self.text.clear();
            renderer.render(record, record.entry.time, None, &mut self.text);
            if !self.text.is_empty() {
                self.encoder.key(out, name);
                json::write_string(out, self.text.as_bytes());
            }
        }
        self.encoder.end(out, object);
    }

    fn write_member(&mut self, name: &[u8], value: Value<'_>, out: &mut Vec<u8>) {
        let text = match value.token() {
            Token::Str([]) | Token::Bin([]) => return,
            Token::Str(text) | Token::Bin(text) => text,
            _ if self.labels.only_text => return,
            _ => {
                self.nested.clear();
                self.encoder.value(&mut self.nested, value);
                &self.nested
            }
        };
        self.name.clear();
        self.name.extend(valid_name(name));
        self.encoder.key(out, &self.name);
        json::write_string(out, text);
    }
}
