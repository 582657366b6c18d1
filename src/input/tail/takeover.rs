//! The positions that Fluentd or Fluent Bit has left. Their files are only read.

use std::io;
use std::path::{Path, PathBuf};

use super::Plan;
use super::journal::read_if_there;
use super::mark::Mark;
use super::sqlite::{self, Cell};
use crate::event::lossy;

/// What Fluentd writes for a file that it has stopped watching.
const UNWATCHED: u64 = u64::MAX;

/// The newest first.
pub fn marks(plan: &Plan) -> io::Result<Vec<Mark>> {
    let read = |path: &Path| read_if_there(path).map(Option::unwrap_or_default);
    let mut marks = Vec::new();
    if let Some(path) = &plan.fluentd_pos_file {
        marks.extend(lossy(&read(path)?).lines().rev().filter_map(from_fluentd));
    }
    if let Some(path) = &plan.fluent_bit_db {
        let mut log = path.clone().into_os_string();
        log.push("-wal");
        let (log, database) = (read(log.as_ref())?, read(path)?);
        let damaged = || io::Error::other(format!("{}: not a sound SQLite file", path.display()));
        let rows = sqlite::rows(&database, &log, "in_tail_files").ok_or_else(damaged)?;
        marks.extend(rows.into_iter().rev().filter_map(from_fluent_bit));
    }
    Ok(marks)
}

/// A line has a path, a position and an inode. An entry that was never used has the inode zero.
fn from_fluentd(line: &str) -> Option<Mark> {
    let (mut fields, number) = (line.split('\t'), |text| u64::from_str_radix(text, 16).ok());
    let (path, offset, inode) = (fields.next()?, number(fields.next()?)?, number(fields.next()?)?);
    mark(path, inode, offset).filter(|_| offset != UNWATCHED && inode != 0)
}

fn from_fluent_bit(row: [Cell<'_>; 4]) -> Option<Mark> {
    let [_, Cell::Text(path), Cell::Integer(offset), Cell::Integer(inode)] = row else {
        return None;
    };
    mark(&lossy(path), inode.cast_unsigned(), offset.try_into().ok()?)
}

fn mark(path: &str, inode: u64, offset: u64) -> Option<Mark> {
    let path: PathBuf = std::path::absolute(path).ok()?.components().collect();
    Some(Mark::new(&path.to_string_lossy(), inode, offset))
}
