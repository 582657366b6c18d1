//! A log file, which rotates under the names that Fluentd's does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Settings;

const USUAL_FILES: Age = Age::Files(5);
const USUAL_SIZE: u64 = 1 << 20;
const MOST_FILES: u16 = 1000;

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Age {
    /// It rotates by size, and this many stay, the current one included.
    Files(u16),
    Daily,
    Weekly,
    Monthly,
}

impl FromStr for Age {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse()) {
            ("daily", _) => Ok(Self::Daily),
            ("weekly", _) => Ok(Self::Weekly),
            ("monthly", _) => Ok(Self::Monthly),
            (_, Ok(files @ 0..=MOST_FILES)) => Ok(Self::Files(files)),
            _ => Err(format!("expected daily, weekly, monthly, or up to {MOST_FILES} files")),
        }
    }
}

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

pub struct LogFile {
    path: PathBuf,
    file: File,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
            // Scripts print records here, and so do `stdout` outputs under `--daemon`.
            File::options().create(true).append(true).mode(0o640).open(path)
        };
        let file = open().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
        })?;
        Ok(Self { path: path.to_owned(), file })
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        Self::open(&self.path).map(|reopened| *self = reopened)
    }

    pub fn write(&mut self, line: &[u8], settings: &Settings) -> io::Result<()> {
        if let Some(age) = settings.rotate_age.or(settings.rotate_size.map(|_| USUAL_FILES)) {
            // A file that cannot be rotated is better than none.
            let _ = self.rotate_if_due(age, settings.rotate_size.map_or(USUAL_SIZE, |size| size.0));
        }
        self.file.write_all(line)
    }

    fn rotate_if_due(&mut self, age: Age, size: u64) -> io::Result<()> {
        let found = self.file.metadata()?;
        if !found.is_file() {
            return Ok(());
        }
        let old =
            |suffix: &dyn std::fmt::Display| self.path.with_added_extension(suffix.to_string());
        match age {
            Age::Files(files) if files > 0 && found.len() > size => {
                for number in (1..files - 1).rev().filter(|number| old(&(number - 1)).exists()) {
                    fs::rename(old(&(number - 1)), old(&number))?;
                }
                fs::rename(&self.path, old(&0))?;
            }
            Age::Files(_) => return Ok(()),
            Age::Daily | Age::Weekly | Age::Monthly => {
                let date = |time| TimeZone::system().to_datetime(time).date();
                let written =
                    date(Timestamp::try_from(found.modified()?).map_err(io::Error::other)?);
                let period = |date: jiff::civil::Date| match age {
                    Age::Weekly => date.strftime("%Y %U").to_string(),
                    Age::Monthly => date.strftime("%Y %m").to_string(),
                    _ => date.to_string(),
                };
                if period(written) == period(date(Timestamp::now())) {
                    return Ok(());
                }
                fs::rename(&self.path, old(&written.strftime("%Y%m%d")))?;
            }
        }
        self.reopen()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Size;

    #[test]
    fn files_rotate_by_size_and_by_date() {
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str| fs::read_to_string(folder.path().join(name)).ok();
        let mut log = LogFile::open(&folder.path().join("a.log")).unwrap();
        let with = |age: &str| Settings {
            rotate_age: age.parse().ok(),
            rotate_size: Some(Size(1)),
            ..Settings::default()
        };
        ["11", "22", "33", "44"]
            .iter()
            .for_each(|line| log.write(line.as_bytes(), &with("3")).unwrap());
        let kept =
            ["a.log", "a.log.0", "a.log.1", "a.log.2"].map(|name| read(name).unwrap_or_default());
        assert_eq!(kept, ["44", "33", "22", ""]);
        let mode =
            std::os::unix::fs::MetadataExt::mode(&folder.path().join("a.log").metadata().unwrap());
        assert_eq!(mode & 0o027, 0, "closed to other users");

        // Near noon, so that the date is the same in most zones.
        let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_588_762_800);
        log.file.set_modified(long_ago).unwrap();
        ["55", "66"].iter().for_each(|line| log.write(line.as_bytes(), &with("daily")).unwrap());
        assert_eq!([read("a.log.20200506").unwrap(), read("a.log").unwrap()], ["44", "5566"]);
    }
}
