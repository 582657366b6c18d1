//! Metric labels whose values come from records.

use std::collections::BTreeMap;

use crate::event::{Features, Record, Renderer, Template};
use crate::metrics::{LabelName, LabelValues};
use crate::settings::{Result, Spanned};

/// Each is a field path or a template.
pub type Settings = BTreeMap<LabelName, Spanned<String>>;

pub struct Labels {
    pub names: Vec<LabelName>,
    values: Vec<Template>,
}

impl Labels {
    pub fn new(settings: Settings) -> Result<Self> {
        let values = settings
            .values()
            .map(|text| template(&text.value).map_err(|cause| text.span.error(cause)));
        Ok(Self { values: values.collect::<Result<_>>()?, names: settings.into_keys().collect() })
    }

    /// The one label `tag`.
    pub fn tag() -> Self {
        let label =
            LabelName::try_from("tag".to_owned()).and_then(|n| Ok((n, template("${tag}")?)));
        let (name, value) = label.expect("constants");
        Self { names: vec![name], values: vec![value] }
    }

    /// A reader for the records of one batch.
    pub fn reader<'a>(&self) -> LabelReader<'_, 'a> {
        LabelReader {
            renderers: self.values.iter().map(Template::renderer).collect(),
            per_record: self.values.iter().any(Template::uses_fields),
            has_read: false,
            current: LabelValues::default(),
            previous: LabelValues::default(),
            text: String::new(),
        }
    }
}

fn template(text: &str) -> std::result::Result<Template, String> {
    match (text.contains("${"), text.starts_with('$')) {
        (true, _) => Template::parse(text, &Features::default()),
        (false, true) => text.parse().map(Template::field),
        (false, false) => Err(format!(
            "{text:?} is the same for every record; write $.{text} for a field, or ${{tag}}"
        )),
    }
}

/// Finds runs of neighbours with the same labels, each of which can reach its table as one update.
pub struct LabelReader<'l, 'a> {
    renderers: Vec<Renderer<'l, 'a>>,
    per_record: bool,
    has_read: bool,
    /// Those of the last record.
    pub current: LabelValues,
    /// When a run starts, those of the run before it.
    pub previous: LabelValues,
    text: String,
}

impl<'a> LabelReader<'_, 'a> {
    #[inline]
    pub fn starts_run(&mut self, record: Record<'a>) -> bool {
        let is_first = !std::mem::replace(&mut self.has_read, true);
        if !is_first && !self.per_record {
            return false;
        }
        std::mem::swap(&mut self.current, &mut self.previous);
        self.current.clear();
        for renderer in &mut self.renderers {
            self.text.clear();
            renderer.render(record, record.entry.time, None, &mut self.text);
            self.current.push(&self.text);
        }
        is_first || self.current != self.previous
    }
}
