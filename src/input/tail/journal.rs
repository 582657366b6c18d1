//! The position file: lines of JSON, of which a file's last counts. It is appended to, and
//! replaced when most of it is outdated. A file whose lines are damaged is read from its start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::mark::Mark;
use crate::buffer::fs::{Access, Disk, FileSystem};

/// What Fluentd writes for a file that it has stopped watching.
const UNWATCHED: u64 = u64::MAX;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// The patterns in use. A file that matches one and has no mark came later.
    Paths(Vec<String>),
    File(Mark),
    Gone(u128),
}

#[derive(Default)]
pub struct Memory {
    /// `None` if they are lost.
    pub paths: Option<Vec<String>>,
    pub marks: Vec<Mark>,
}

pub struct Journal {
    path: PathBuf,
    /// Its bytes and lines. `None` before the first write, and after one that failed.
    size: Option<(u64, usize)>,
}

impl Journal {
    pub fn at(path: PathBuf) -> Self {
        Self { path, size: None }
    }

    pub fn load(&self, fluentd_pos_file: Option<&Path>) -> io::Result<Memory> {
        let Some(text) = read_if_there(&self.path)? else {
            let text = fluentd_pos_file.map(read_if_there).transpose()?.flatten();
            let text = text.unwrap_or_default();
            let marks = text.lines().rev().filter_map(from_fluentd).collect();
            return Ok(Memory { paths: Some(Vec::new()), marks });
        };
        let (mut paths, mut marks) = (None, BTreeMap::new());
        for line in text.lines().flat_map(serde_json::from_str) {
            match line {
                Line::Paths(all) => paths = Some(all),
                Line::File(mark) => drop(marks.insert(mark.generation, mark)),
                Line::Gone(generation) => drop(marks.remove(&generation)),
            }
        }
        Ok(Memory { paths, marks: marks.into_values().collect() })
    }

    /// Whether the next write must have everything.
    pub fn starts_afresh(&mut self, files: usize) -> bool {
        self.size.take_if(|(_, lines)| *lines > 4 * files + 1000);
        self.size.is_none()
    }

    pub fn write(&mut self, lines: &[Line]) -> io::Result<()> {
        let (size, next, mut text) =
            (self.size.take(), self.path.with_extension("new"), Vec::new());
        for line in lines {
            serde_json::to_writer(&mut text, line)?;
            text.push(b'\n');
        }
        let file = Disk.open(if size.is_some() { &self.path } else { &next }, Access::Write)?;
        let (bytes, count) = size.unwrap_or_default();
        if size.is_none() {
            file.truncate(0)?;
        }
        file.write_at(&text, bytes)?;
        file.sync()?;
        if size.is_none() {
            fs::rename(next, &self.path)?;
            fs::File::open(self.path.with_file_name("."))?.sync_all()?;
        }
        self.size = Some((bytes + text.len() as u64, count + lines.len()));
        Ok(())
    }
}

fn read_if_there(path: &Path) -> io::Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

/// A line has a path, a position and an inode. An entry that was never used has the inode zero.
fn from_fluentd(line: &str) -> Option<Mark> {
    let (mut fields, number) = (line.split('\t'), |text| u64::from_str_radix(text, 16).ok());
    let path: PathBuf = std::path::absolute(fields.next()?).ok()?.components().collect();
    let (offset, inode) = (number(fields.next()?)?, number(fields.next()?)?);
    (offset != UNWATCHED && inode != 0).then(|| Mark::new(&path.to_string_lossy(), inode, offset))
}
