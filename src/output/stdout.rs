//! Prints records: as JSON documents, or in a line format.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::layout::{Layout, METADATA_KEY, TAG_KEY};
use super::lines::{self, FormatForms, FormatSettings, LineFormat};
use super::{
    Answer, Cause, Commit, DocumentShape, DocumentWriter, Output, OutputContext, Pacing, Sink,
    TimeFormat,
};
use crate::codec::json;
use crate::event::{Batch, lossy};
use crate::settings::Result;

/// Prints each record as a line. See [Outputs](outputs.md#stdout).
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The field for the record's time. Default: `@timestamp`.
    time_key: Option<String>,
    /// The field for the tag. Default: `tag`.
    tag_key: Option<String>,
    /// The field for the entry's metadata. Default: `metadata`.
    metadata_key: Option<String>,
    /// For `time_key`. Default: RFC 3339 with nine digits.
    time_format: Option<TimeFormat>,
    /// Adds nothing but the time, and the keys that are named.
    #[serde(default)]
    bare: bool,
    /// In place of JSON documents, and of all other keys.
    #[schemars(with = "Option<FormatForms>")]
    format: Option<FormatSettings>,
}

fn shape(settings: Settings) -> DocumentShape {
    let usual = |key: &str| (!settings.bare).then(|| key.to_owned());
    DocumentShape {
        time_key: settings.time_key.unwrap_or_else(|| DocumentShape::TIME_KEY.to_owned()),
        tag_key: settings.tag_key.or_else(|| usual(TAG_KEY)),
        metadata_key: settings.metadata_key.or_else(|| usual(METADATA_KEY)),
        time_format: settings.time_format.unwrap_or_default(),
        with_otel: !settings.bare,
    }
}

pub struct Stdout(Layout);

pub fn build(mut settings: Settings, _: &OutputContext<'_>) -> Result<Stdout> {
    let Some(format) = settings.format.take() else {
        return Ok(Stdout(Layout::Document(shape(settings))));
    };
    let span = format.span.clone();
    let keys = [&settings.time_key, &settings.tag_key, &settings.metadata_key];
    if keys.iter().any(|key| key.is_some()) || settings.time_format.is_some() || settings.bare {
        return Err(span.error("`format` stands alone; its `add` puts fields into the record"));
    }
    let format = LineFormat::new(format, "\n")?;
    if format.is_binary() {
        return Err(span.error("MessagePack could take control of a terminal; write it to a file"));
    }
    Ok(Stdout(Layout::Line(Arc::new(format))))
}

impl Output for Stdout {
    fn pacing(&self) -> Pacing {
        Pacing { max_bytes: 1 << 20, max_wait: Duration::from_millis(10), ..Pacing::default() }
    }

    fn open(&self, _: &[u8], _: &tokio::runtime::Handle) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(Printer {
            layout: self.0.clone(),
            writer: DocumentWriter::default(),
            text: Vec::new(),
        }))
    }
}

struct Printer {
    layout: Layout,
    writer: DocumentWriter,
    text: Vec<u8>,
}

impl Printer {
    fn print(&self, text: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        if let Layout::Document(_) = self.layout {
            json::write_for_terminal(&mut stdout, text)?;
        } else {
            let mut harmless = Vec::with_capacity(text.len());
            lines::write_harmless(&mut harmless, &lossy(text), &["\t", "\n", "\r\n"]);
            stdout.write_all(&harmless)?;
        }
        stdout.flush()
    }
}

impl Sink for Printer {
    fn write(&mut self, _: &str, batch: &Batch, records: Range<usize>) {
        self.layout.write(&mut self.writer, batch, records, &mut self.text);
    }

    fn size(&self) -> usize {
        self.text.len()
    }

    fn commit(&mut self) -> Commit {
        let text = std::mem::take(&mut self.text);
        match self.print(&text) {
            Ok(()) => Answer::Delivered.into(),
            Err(error) => Answer::Failed(Cause::new("write", error)).into(),
        }
    }
}
