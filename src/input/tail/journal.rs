//! The position file: lines of JSON, of which a file's last counts. It is appended to, and
//! replaced when most of it is outdated. A file whose lines are damaged is read from its start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::mark::Mark;
use crate::buffer::fs::{Access, Disk, FileSystem};
use crate::input::position_file;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// The patterns in use. A file that matches one and has no mark came later.
    Paths(Vec<String>),
    File(Mark),
    Gone(u128),
}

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

    /// `None` at the first start.
    pub fn load(&self) -> io::Result<Option<Memory>> {
        let Some(text) = read_if_there(&self.path)? else { return Ok(None) };
        let (mut paths, mut marks) = (None, BTreeMap::new());
        for line in String::from_utf8_lossy(&text).lines().flat_map(serde_json::from_str) {
            match line {
                Line::Paths(all) => paths = Some(all),
                Line::File(mark) => drop(marks.insert(mark.generation, mark)),
                Line::Gone(generation) => drop(marks.remove(&generation)),
            }
        }
        Ok(Some(Memory { paths, marks: marks.into_values().collect() }))
    }

    /// Whether the next write must have everything.
    pub fn starts_afresh(&mut self, files: usize) -> bool {
        self.size.take_if(|(_, lines)| *lines > 4 * files + 1000);
        self.size.is_none()
    }

    pub fn write(&mut self, lines: &[Line]) -> io::Result<()> {
        let (size, mut text) = (self.size.take(), Vec::new());
        for line in lines {
            serde_json::to_writer(&mut text, line)?;
            text.push(b'\n');
        }
        let (bytes, count) = size.unwrap_or_default();
        if size.is_some() {
            let file = Disk.open(&self.path, Access::Write)?;
            file.write_at(&text, bytes)?;
            file.sync()?;
        } else {
            position_file::replace(&self.path, &text)?;
        }
        self.size = Some((bytes + text.len() as u64, count + lines.len()));
        Ok(())
    }
}

pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}
