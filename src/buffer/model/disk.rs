//! A file system in memory that promises no more than Linux does.
//!
//! - Reads see the page cache. A killed process leaves it as it is; a power loss empties it.
//! - Only a file's sync makes its bytes and size durable, and only a directory's sync its entries.
//!   Of everything else any part may survive a power loss, each piece and entry on its own.
//! - A failed sync forgets that the bytes were unsynced. They still read back, until they are
//!   evicted, but no later sync makes them durable.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::buffer::fs::{Access, File, FileSystem};

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    sync_failed: bool,
}

fn put(content: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    content.resize(content.len().max(offset + bytes.len()), 0);
    content[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Inode {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            put(&mut self.cached, offset, bytes);
            self.unsynced.push(Change::Write(offset, bytes.to_vec()));
        }
    }

    fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write(offset, bytes) => put(&mut self.durable, offset, &bytes),
                Change::Truncate(size) => self.durable.resize(size, 0),
            }
        }
        self.durable.resize(self.cached.len(), 0);
    }

    /// What is on the disk when writing back stops midway.
    fn torn(&self, rng: &mut Rng) -> Vec<u8> {
        let mut content = self.durable.clone();
        // Small sectors give these small files the tears that real ones give large files.
        let sector = [16, 64, 512][rng.usize(..3)];
        let eighths = [0, 4, 7, 8][rng.usize(..4)];
        for change in &self.unsynced {
            match change {
                Change::Write(offset, bytes) => {
                    let (first, rest) = bytes.split_at(bytes.len().min(sector - offset % sector));
                    let mut at = *offset;
                    for piece in std::iter::once(first).chain(rest.chunks(sector)) {
                        if rng.u8(..8) < eighths {
                            put(&mut content, at, piece);
                        }
                        at += piece.len();
                    }
                }
                Change::Truncate(size) if rng.bool() => content.resize(*size, 0),
                Change::Truncate(_) => {}
            }
        }
        let (old, new) = (self.durable.len(), self.cached.len());
        let sizes = [old, new, content.len(), rng.usize(old.min(new)..=old.max(new))];
        content.resize(sizes[rng.usize(..4)], 0);
        content
    }
}

/// Everything that outlives a process. Clones share the files that neither changes.
#[derive(Clone, Default)]
pub struct Image {
    /// What each path has named since its directory's last sync: first the durable inode, and last
    /// the current one. A directory's inode is empty.
    names: BTreeMap<Arc<str>, Vec<Option<usize>>>,
    inodes: Vec<Arc<Inode>>,
}

fn text(path: &Path) -> &str {
    path.to_str().expect("the model's own path").trim_end_matches('/')
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl Image {
    pub fn after_power_loss(&self, rng: &mut Rng) -> Self {
        let mut after = Self::default();
        // A directory sorts before what it holds, and takes that along when it is lost.
        for (path, history) in &self.names {
            let survivor = history[rng.usize(..history.len())];
            let Some(inode) = survivor.filter(|_| after.exists(parent(path))) else { continue };
            let mut inode = self.inodes[inode].clone();
            if !inode.unsynced.is_empty() || inode.sync_failed {
                let content = inode.torn(rng);
                inode = Arc::new(Inode {
                    cached: content.clone(),
                    durable: content,
                    ..Inode::default()
                });
            }
            after.names.insert(path.clone(), vec![Some(after.inodes.len())]);
            after.inodes.push(inode);
        }
        after
    }

    pub fn after_kill(&self, rng: &mut Rng) -> Self {
        let mut after = self.clone();
        for inode in &mut after.inodes {
            if inode.sync_failed && inode.unsynced.is_empty() && rng.bool() {
                let Inode { cached, durable, .. } = Arc::make_mut(inode);
                let size = cached.len();
                cached.clone_from(durable);
                cached.resize(size, 0);
            }
        }
        after
    }

    fn find(&self, path: &str) -> Option<usize> {
        *self.names.get(path)?.last()?
    }

    fn exists(&self, path: &str) -> bool {
        path.is_empty() || self.find(path).is_some()
    }

    fn link(&mut self, path: &str, inode: Option<usize>) {
        self.names.entry(path.into()).or_insert_with(|| vec![None]).push(inode);
    }
}

/// A kind of sync that reports success and does nothing, as if the call had been removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ignored {
    FileSyncs,
    DirectorySyncs,
}

struct State {
    image: Image,
    rng: Rng,
    ignored: Option<Ignored>,
    /// The chance, in 256ths, that a call fails.
    faults: u8,
    /// For how many more calls nothing can be created or grow.
    full_for: u32,
    crash_points: Option<Vec<Image>>,
    synced_again: Option<String>,
}

impl State {
    /// Begins a call. `Err` means that it is to fail.
    fn call(&mut self, needs_space: bool) -> io::Result<()> {
        self.full_for = self.full_for.saturating_sub(1);
        if needs_space && self.full_for > 0 {
            Err(ErrorKind::StorageFull.into())
        } else if self.rng.u8(..) < self.faults {
            Err(io::Error::other("an injected fault"))
        } else {
            Ok(())
        }
    }

    /// A crash at a call that changes nothing equals one just before the next change.
    fn change(&mut self) -> &mut Image {
        if let Some(points) = &mut self.crash_points {
            points.push(self.image.clone());
        }
        &mut self.image
    }

    fn change_file(&mut self, inode: usize) -> &mut Inode {
        Arc::make_mut(&mut self.change().inodes[inode])
    }

    /// Syncs are few, and what follows a failed one is the hard part, so they fail more often.
    fn call_sync(&mut self) -> io::Result<()> {
        (0..3).try_for_each(|_| self.call(false))
    }

    fn create(&mut self, path: &str) -> io::Result<usize> {
        if !self.image.exists(parent(path)) {
            return Err(ErrorKind::NotFound.into());
        }
        self.call(true)?;
        let image = self.change();
        let inode = image.inodes.len();
        image.inodes.push(Arc::default());
        image.link(path, Some(inode));
        Ok(inode)
    }
}

/// The file system as one process sees it.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

impl Disk {
    pub fn new(image: Image, rng: Rng, ignored: Option<Ignored>) -> Self {
        Self(Arc::new(Mutex::new(State {
            image,
            rng,
            ignored,
            faults: 0,
            full_for: 0,
            crash_points: None,
            synced_again: None,
        })))
    }

    /// From now on, keeps an image from before each change.
    pub fn recording(self) -> Self {
        self.0.lock().crash_points = Some(Vec::new());
        self
    }

    pub fn take_crash_points(&self) -> Vec<Image> {
        self.0.lock().crash_points.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn image(&self) -> Image {
        self.0.lock().image.clone()
    }

    pub fn fail_calls(&self, in_256: u8) {
        self.0.lock().faults = in_256;
    }

    pub fn fill_for(&self, calls: u32) {
        self.0.lock().full_for = calls;
    }

    pub fn stop_faults(&self) {
        self.fail_calls(0);
        self.fill_for(0);
    }

    /// A file whose failed sync was tried again.
    pub fn synced_again(&self) -> Option<String> {
        self.0.lock().synced_again.clone()
    }
}

impl FileSystem for Disk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let (mut state, path) = (self.0.lock(), text(path));
        state.call(false)?;
        let inode = match state.image.find(path) {
            Some(inode) => inode,
            None if access == Access::Write => state.create(path)?,
            None => return Err(ErrorKind::NotFound.into()),
        };
        Ok(Box::new(Handle { disk: self.clone(), path: path.to_owned(), inode, access }))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.call(false)?;
        state.image.find(text(path)).ok_or(ErrorKind::NotFound)?;
        state.change().link(text(path), None);
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.image.exists(text(path)) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.create(text(path)).map(drop)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let (mut state, path) = (self.0.lock(), text(path));
        state.call_sync()?;
        let is_due = |name: &str, history: &[_]| history.len() > 1 && parent(name) == path;
        if state.ignored != Some(Ignored::DirectorySyncs)
            && state.image.names.iter().any(|(name, history)| is_due(name, history))
        {
            state.change().names.retain(|name, history| {
                if is_due(name, history) {
                    history.drain(..history.len() - 1);
                }
                history[..] != [None]
            });
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let (mut state, path) = (self.0.lock(), text(path));
        state.call(false)?;
        let held = state.image.names.iter().filter(|(name, history)| {
            parent(name) == path && history.last().is_some_and(Option::is_some)
        });
        Ok(held.map(|(name, _)| name[path.len() + 1..].to_owned()).collect())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}

struct Handle {
    disk: Disk,
    path: String,
    inode: usize,
    access: Access,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        let mut state = self.disk.0.lock();
        state.call(false)?;
        Ok(state.image.inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.call(false)?;
        let range = offset as usize..offset as usize + buffer.len();
        if !range.is_empty() {
            let cached = &state.image.inodes[self.inode].cached;
            buffer.copy_from_slice(cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        }
        Ok(())
    }

    fn write_parts_at(&self, parts: &mut [IoSlice<'_>], offset: u64) -> io::Result<()> {
        assert_eq!(self.access, Access::Write);
        let (mut state, offset) = (self.disk.0.lock(), offset as usize);
        let bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let grows = offset + bytes.len() > state.image.inodes[self.inode].cached.len();
        let outcome = state.call(grows);
        // A failure stops the write here, and so may a kill.
        let (first, rest) = bytes.split_at(state.rng.usize(..bytes.len().max(1)));
        state.change_file(self.inode).write(offset, first);
        outcome?;
        state.change_file(self.inode).write(offset + first.len(), rest);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        assert_eq!(self.access, Access::Write);
        let mut state = self.disk.0.lock();
        state.call(false)?;
        let inode = state.change_file(self.inode);
        inode.cached.resize(size as usize, 0);
        inode.unsynced.push(Change::Truncate(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        // The cursor and the copies of damage have fixed names, so no fresh file can take their
        // place. They must be written anew instead; the judge sees whether that was enough.
        let inode = &state.image.inodes[self.inode];
        if inode.sync_failed && (self.path.ends_with(".chunk") || inode.unsynced.is_empty()) {
            state.synced_again = Some(self.path.clone());
        }
        let (outcome, mut rng) = (state.call_sync(), state.rng.fork());
        if outcome.is_err() {
            let inode = state.change_file(self.inode);
            inode.durable = inode.torn(&mut rng);
            inode.unsynced.clear();
            inode.sync_failed = true;
        } else if state.ignored != Some(Ignored::FileSyncs) {
            state.change_file(self.inode).sync();
        }
        outcome
    }
}
