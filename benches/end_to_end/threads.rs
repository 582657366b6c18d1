//! The CPU time of each thread of a process, to the nanosecond.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

/// The name and the time of each living thread, by its id.
pub struct Threads(BTreeMap<OsString, (String, Duration)>);

impl Threads {
    /// `tasks` is a process's folder `/proc/PID/task`.
    pub fn read(tasks: &Path) -> io::Result<Self> {
        // A thread may end meanwhile.
        let thread = |task: fs::DirEntry| {
            let read = |file| fs::read_to_string(task.path().join(file)).ok();
            let nanos = read("schedstat")?.split(' ').next()?.parse().ok()?;
            let name = read("comm")?.trim_end().to_owned();
            Some((task.file_name(), (name, Duration::from_nanos(nanos))))
        };
        Ok(Self(fs::read_dir(tasks)?.flatten().filter_map(thread).collect()))
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (id, (_, time)) in &mut self.0 {
            *time -= earlier.0.get(id).map_or(Duration::ZERO, |(_, time)| *time);
        }
        self
    }

    pub fn times(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.0.values().map(|(name, time)| (name.as_str(), *time))
    }

    pub fn total(&self) -> Duration {
        self.times().map(|(_, time)| time).sum()
    }
}
