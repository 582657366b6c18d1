//! Prints records as JSON lines.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;

use super::{
    Answer, Cause, Commit, DocumentShape, DocumentWriter, Output, OutputContext, Pacing, Sink,
    TimeFormat,
};
use crate::codec::json;
use crate::event::Batch;
use crate::settings::Result;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    time_key: Option<String>,
    tag_key: Option<String>,
    metadata_key: Option<String>,
    #[serde(default)]
    time_format: TimeFormat,
    /// Adds nothing but the time, and the keys that are named.
    #[serde(default)]
    bare: bool,
}

pub struct Stdout(DocumentShape);

pub fn build(settings: Settings, _: &OutputContext<'_>) -> Result<Stdout> {
    let usual = |key: &str| (!settings.bare).then(|| key.to_owned());
    Ok(Stdout(DocumentShape {
        time_key: settings.time_key.unwrap_or_else(|| DocumentShape::TIME_KEY.to_owned()),
        tag_key: settings.tag_key.or_else(|| usual("tag")),
        metadata_key: settings.metadata_key.or_else(|| usual("metadata")),
        time_format: settings.time_format,
        with_otel: !settings.bare,
    }))
}

impl Output for Stdout {
    fn pacing(&self) -> Pacing {
        Pacing { max_bytes: 1 << 20, max_wait: Duration::from_millis(10), ..Pacing::default() }
    }

    fn open(&self, _: &[u8], _: &tokio::runtime::Handle) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(Lines {
            shape: self.0.clone(),
            writer: DocumentWriter::default(),
            text: Vec::new(),
        }))
    }
}

struct Lines {
    shape: DocumentShape,
    writer: DocumentWriter,
    text: Vec<u8>,
}

impl Sink for Lines {
    fn write(&mut self, _: &str, batch: &Batch, records: Range<usize>) {
        let mut documents = self.writer.documents(&self.shape, &mut self.text);
        for index in records {
            documents.write(batch.record(index));
            documents.put(b"\n");
        }
    }

    fn size(&self) -> usize {
        self.text.len()
    }

    fn commit(&mut self) -> Commit {
        let mut stdout = io::stdout().lock();
        match json::write_for_terminal(&mut stdout, &std::mem::take(&mut self.text))
            .and_then(|()| stdout.flush())
        {
            Ok(()) => Answer::Delivered.into(),
            Err(error) => Answer::Failed(Cause::new("write", error)).into(),
        }
    }
}
