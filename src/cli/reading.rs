//! Looking at stored records. It reads the files, whether or not a server runs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use super::{Place, Result, chores};
use crate::buffer::fs::Disk;
use crate::buffer::{DeadLetter, Parcel, Snapshot, Soundness};
use crate::codec::json::{self, RecordWriter};
use crate::server::{Progress, Selection};

pub fn existing_data_dir(place: &Place) -> Result<PathBuf> {
    let data_dir = place.find_data_dir()?;
    let unreadable = |error| format!("cannot read {}: {error}", data_dir.display());
    if !crate::buffer::is_data_directory(&data_dir).map_err(unreadable)? {
        return Err(format!("{} is not a data directory", data_dir.display()).into());
    }
    Ok(data_dir)
}

/// The queues of these names, or all.
pub fn open_queues(place: &Place, wanted: &[String]) -> Result<Vec<Snapshot>> {
    let data_dir = existing_data_dir(place)?;
    let unreadable = |error| format!("cannot read {}: {error}", data_dir.display());
    let mut names = Snapshot::names(&Disk, &data_dir).map_err(unreadable)?;
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        let hint = crate::settings::suggestion(unknown, &names);
        return Err(format!("there is no queue {unknown:?}; {hint}").into());
    }
    names.retain(|name| wanted.is_empty() || wanted.contains(name));
    let queues = names.iter().map(|name| Snapshot::open(Arc::new(Disk), &data_dir, name));
    Ok(queues.collect::<io::Result<_>>().map_err(unreadable)?)
}

/// Visits the selected parcels with their queue's name, and tells how sound each queue is.
pub fn read(
    queues: &[Snapshot],
    selection: &Selection,
    with_progress: bool,
    mut visit: impl FnMut(&str, &Parcel) -> io::Result<()>,
) -> Result<Vec<Soundness>> {
    let selects = selection.compile()?;
    let mut progress = Progress { done: 0, total: queues.iter().map(Snapshot::records).sum() };
    let mut reported = Instant::now();
    let read = |queue: &Snapshot| {
        queue.read(|parcel| {
            progress.done += parcel.batch.len() as u64;
            if with_progress && reported.elapsed().as_secs() >= 1 {
                reported = Instant::now();
                chores::show_progress(progress);
            }
            if selects(parcel) { visit(queue.name(), parcel) } else { Ok(()) }
        })
    };
    Ok(queues.iter().map(read).collect::<io::Result<_>>()?)
}

/// For after all that was readable has been shown.
pub fn expect_sound(read: &[Soundness]) -> Result {
    let frames: u64 = read.iter().map(|queue| queue.damaged_frames).sum();
    let records: u64 = read.iter().map(|queue| queue.damaged_records).sum();
    if frames > 0 {
        return Err(
            format!("{frames} damaged frames with {records} records could not be read").into()
        );
    }
    Ok(())
}

/// Prints each selected record as a line of JSON, with its queue or with why it was refused.
pub fn print_records(queues: &[Snapshot], selection: &Selection) -> Result {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let (mut writer, mut line) = (RecordWriter::default(), Vec::new());
    let with_progress = !io::IsTerminal::is_terminal(&io::stdout());
    let read = read(queues, selection, with_progress, |queue, parcel| {
        let mut start = Map::from_iter([("queue".to_owned(), queue.into())]);
        if let Value::Object(why) = serde_json::to_value(DeadLetter::of(parcel))? {
            start.extend(why);
        }
        let mut start = serde_json::to_vec(&start)?;
        // The record's members go into the same object.
        start.pop();
        start.push(b',');
        for record in parcel.batch.records() {
            line.clone_from(&start);
            writer.finish_line(&mut line, record);
            json::write_for_terminal(&mut stdout, &line)?;
        }
        Ok(())
    })?;
    stdout.flush()?;
    expect_sound(&read)
}

/// Prints objects with equal keys, as JSON lines or in columns.
pub fn print_rows(rows: &[Value], as_json: bool) -> Result {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let lines =
        if as_json { rows.iter().map(Value::to_string).collect() } else { in_columns(rows) };
    for line in lines {
        json::write_for_terminal(&mut stdout, format!("{line}\n").as_bytes())?;
    }
    Ok(stdout.flush()?)
}

pub fn in_columns(rows: &[Value]) -> Vec<String> {
    let Some(first) = rows.first().and_then(Value::as_object) else { return Vec::new() };
    let text = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        // Tags come from senders.
        Value::String(text) => text.escape_debug().to_string(),
        other => other.to_string(),
    };
    let mut lines = vec![String::new(); rows.len() + 1];
    for key in first.keys() {
        let is_numeric = rows.iter().any(|row| row[key].is_number());
        let cells: Vec<_> =
            std::iter::once(key.clone()).chain(rows.iter().map(|row| text(&row[key]))).collect();
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.width());
            line.extend(if is_numeric { [&padding, &cell, "  "] } else { [&cell, &padding, "  "] });
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}
