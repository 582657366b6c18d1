//! Looking at stored records. It reads the files, whether or not a server runs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value};

use super::{Place, Result, chores};
use crate::buffer::fs::Disk;
use crate::buffer::{DeadLetter, Parcel, Snapshot, Soundness};
use crate::codec::json::{self, RecordWriter};
use crate::server::{Progress, Selection};
use crate::settings::no_such;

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
        return Err(no_such("queue", unknown, &names).into());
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
