//! The fields that an output sets in each record before it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::scalar::{Scalar, Target, exactly};
use crate::event::msgpack::{Value, write};
use crate::event::{Features, Record, Renderer, Template, TimePrinter, Zone};
use crate::settings::{Pairs, Result, Spanned, TextOr};

pub type Additions = Pairs<String, Spanned<TextOr<AddedSettings>>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddedSettings {
    /// The value.
    #[schemars(with = "Option<Template>")]
    text: Option<String>,
    /// In place of `text`: the record's time, in this format.
    time: Option<String>,
    /// For `time`. Default: `UTC`.
    #[serde(default)]
    time_zone: Zone,
    /// Makes a number of the value.
    #[serde(default)]
    as_number: bool,
}

pub struct Added {
    key: Vec<u8>,
    source: Source<Template>,
    as_number: bool,
}

enum Source<T> {
    Text(T),
    Time(TimePrinter),
}

impl Added {
    pub fn all(settings: Option<Additions>) -> Result<Vec<Self>> {
        settings.into_iter().flat_map(|pairs| pairs.0).map(|(key, it)| Self::new(key, it)).collect()
    }

    fn new(key: String, settings: Spanned<TextOr<AddedSettings>>) -> Result<Self> {
        let template = |text: &str| Template::parse(text, &Features::default()).map(Source::Text);
        let source = match &settings.value {
            TextOr::Text(text) => template(text),
            TextOr::Map(AddedSettings { text: Some(text), time: None, .. }) => template(text),
            TextOr::Map(AddedSettings { text: None, time: Some(format), time_zone, .. }) => {
                TimePrinter::new(format, time_zone.rules().clone()).map(Source::Time)
            }
            TextOr::Map(_) => Err("give either `text` or `time`".to_owned()),
        };
        Ok(Self {
            key: key.into(),
            source: source.map_err(|cause| settings.span.error(cause))?,
            as_number: matches!(settings.value, TextOr::Map(AddedSettings { as_number: true, .. })),
        })
    }
}

pub struct Adder<'f, 'a> {
    fields: Vec<Field<'f, 'a>>,
    body: Vec<u8>,
}

impl<'f, 'a> Adder<'f, 'a> {
    pub fn new(added: &'f [Added]) -> Self {
        let fields = added.iter().map(|added| {
            let source = match &added.source {
                Source::Text(template) => Source::Text(template.renderer()),
                Source::Time(printer) => Source::Time(printer.clone()),
            };
            Field { added, source, text: String::new(), is_written: false }
        });
        Self { fields: fields.collect(), body: Vec::new() }
    }

    /// A field that `body` has keeps its place.
    pub fn add_to<'b>(&'b mut self, body: Value<'b>, record: Record<'a>) -> Value<'b> {
        if self.fields.is_empty() {
            return body;
        }
        self.body.clear();
        let mut map = write::Open::begin(&mut self.body);
        self.fields.iter_mut().for_each(|field| field.is_written = false);
        for (key, value) in body.members() {
            match self.fields.iter_mut().find(|field| key.is_key(&field.added.key)) {
                Some(field) => field.write(record, &mut map, &mut self.body),
                None => {
                    map.len += 1;
                    self.body.extend_from_slice(key.encoded());
                    self.body.extend_from_slice(value.encoded());
                }
            }
        }
        self.fields.iter_mut().for_each(|field| field.write(record, &mut map, &mut self.body));
        map.end_map(&mut self.body);
        Value::trusted(&self.body)
    }
}

struct Field<'f, 'a> {
    added: &'f Added,
    source: Source<Renderer<'f, 'a>>,
    text: String,
    is_written: bool,
}

impl<'a> Field<'_, 'a> {
    fn write(&mut self, record: Record<'a>, map: &mut write::Open, out: &mut Vec<u8>) {
        if std::mem::replace(&mut self.is_written, true) {
            return;
        }
        let (text, time) = (&mut self.text, record.entry.time);
        text.clear();
        match &mut self.source {
            Source::Text(renderer) => renderer.render(record, time, None, text),
            Source::Time(printer) => printer.print(time, text),
        }
        map.key(out, &self.added.key);
        let target = if text.contains('.') { Target::Float } else { Target::Int };
        let number = self.added.as_number.then(|| exactly(Scalar::Text(text.as_bytes()), target));
        if number.flatten().and_then(|number| number.write(out)).is_none() {
            write::str(out, text);
        }
    }
}
