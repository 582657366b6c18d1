//! Who is writing a file. Stamps cannot tell a writer that has stalled from one that is done.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

use crate::settings::Stamp;

/// A writer that is silent for this long is taken to be done. Some never close their file.
const LONGEST_STALL: Duration = Duration::from_secs(60);

/// Files that were written to, and have not been closed since. It knows only of writers on this
/// machine.
#[derive(Default)]
pub struct Writers {
    inotify: Option<std::os::fd::OwnedFd>,
    watched: BTreeMap<i32, Vec<PathBuf>>,
    last_writes: BTreeMap<PathBuf, Instant>,
}

impl Writers {
    pub fn are_at(&self, path: &Path) -> bool {
        !self.last_writes.is_empty()
            && absolute(path).is_ok_and(|path| self.last_writes.contains_key(&path))
    }

    pub fn update(&mut self, now: Instant) {
        self.read_events(now);
        self.last_writes.retain(|_, at| now - *at < LONGEST_STALL);
    }

    /// Each path's folder shows new files. The path itself shows those behind links and mounts.
    pub fn follow<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let create = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        self.inotify = self.inotify.take().or_else(create);
        let Some(events) = &self.inotify else { return };
        let earlier = std::mem::take(&mut self.watched);
        let paths = paths.filter_map(|path| absolute(path).ok());
        let paths = paths.flat_map(|path| [path.parent().map(Path::to_owned), Some(path)]);
        for path in paths.flatten().collect::<std::collections::BTreeSet<_>>() {
            let wanted = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
            if let Ok(watch) = inotify::add_watch(events, &path, wanted) {
                self.watched.entry(watch).or_default().push(path);
            }
        }
        let gone = earlier.into_keys().filter(|watch| !self.watched.contains_key(watch));
        gone.for_each(|watch| _ = inotify::remove_watch(events, watch));
    }

    fn read_events(&mut self, now: Instant) {
        let Some(events) = &self.inotify else { return };
        let mut room = [std::mem::MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(events, &mut room);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
            for path in self.watched.get(&event.wd()).into_iter().flatten() {
                let path = name.map_or_else(|| path.clone(), |name| path.join(name));
                match event.events().contains(ReadFlags::MODIFY) {
                    true => self.last_writes.insert(path, now),
                    false => self.last_writes.remove(&path),
                };
            }
        }
    }
}

/// Whether this process has the file open for writing, as it has its log. Reloading for that would
/// change it again.
pub fn is_own(stamp: &Stamp) -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors.into_iter().any(|descriptor| {
        stamp.is_same_file(&Stamp::of(&descriptor.path()))
            && descriptor.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
    })
}
