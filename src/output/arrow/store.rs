//! Gets a batch into the file whose turn it is, once: making, renaming and mending files on the way.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_ipc::Block;

use super::append::Plan;
use super::columns::{Cells, Encoded};
use super::footer::{self, Footer};
use super::ids::{IdBag, Ids};
use super::journal::Journal;
use super::lock::{self, Locked};
use super::{Shared, schema};
use crate::output::disk::{journal_file, sync_folders_of};

/// Each append writes the whole footer, and each query reads it. Past this a new file is begun.
const LONGEST_FOOTER: usize = 1 << 20;

pub struct Store {
    shared: Arc<Shared>,
    journal: Option<Journal>,
    /// Queued records that are in a file already.
    pub written: IdBag,
    /// An append of which it is not known what came. No other starts before that is known.
    unsettled: Option<(Plan, Ids)>,
    /// The file whose folders were synced last, and its inode.
    reachable: (PathBuf, u64),
    /// For `%q`.
    number: u64,
    /// The next try keeps the number, or each would leave a file without rows.
    has_failed: bool,
}

impl Store {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (written, reachable) = Default::default();
        Self {
            shared,
            journal: None,
            written,
            unsettled: None,
            reachable,
            number: 0,
            has_failed: false,
        }
    }

    pub fn resume(&mut self, folder: &Path) -> io::Result<()> {
        let opened = journal_file::unless_full(Journal::open(folder), &self.shared.name)?;
        let Some((journal, past)) = opened else { return Ok(()) };
        (self.journal, self.written, self.unsettled) =
            (Some(journal), past.written, past.unsettled);
        // What fails here fails the next commit too, if it matters, and is reported then.
        if let Some(plan) = past.last_added.filter(|_| self.unsettled.is_none()) {
            let _ = settle_where_it_is(&plan, true);
        }
        let _ = self.settle();
        Ok(())
    }

    /// Tells whether that has added to the records that are `written`.
    pub fn settle(&mut self) -> io::Result<bool> {
        let Some((plan, ids)) = &self.unsettled else { return Ok(false) };
        let is_added = settle_where_it_is(plan, false).map_err(|it| naming(&plan.path, &it))?;
        if is_added {
            self.written.add(ids);
        }
        self.conclude(is_added);
        Ok(is_added)
    }

    pub fn append(&mut self, columns: Vec<Cells>, rows: usize, ids: Ids) -> io::Result<()> {
        let now = jiff::Timestamp::now();
        if !self.has_failed {
            self.number = self.shared.path.free_number(now, self.number);
        }
        let path = self.shared.path.at(now, self.number);
        let appended = self.prepare(&path, columns, rows, ids).and_then(|(locked, plan, batch)| {
            plan.steps(&batch).iter().try_for_each(|step| step.take(&locked.file)).inspect_err(
                // Nobody else is to find it broken. The next commit learns what came of it.
                |_| drop(plan.settle(&locked.file, false)),
            )
        });
        self.has_failed = appended.is_err();
        self.number += u64::from(appended.is_ok());
        appended.map(|()| self.conclude(true)).map_err(|error| naming(&path, &error))
    }

    /// All that comes before the first step of an append.
    pub fn prepare(
        &mut self,
        path: &Path,
        columns: Vec<Cells>,
        rows: usize,
        ids: Ids,
    ) -> io::Result<(Locked, Plan, Encoded)> {
        let (locked, mut footer, plan) = self.open(path)?;
        let wanted = |column: usize| self.shared.columns[column].has_statistics;
        footer.add_statistics(wanted, |column| columns[column].bounds());
        let batch = Encoded::new(columns, rows, footer.version);
        let (header, body) = (batch.header.len() as i32, batch.body_length as i64);
        footer.batches.push(Block::new(plan.start as i64, header, body));
        let plan = Plan { after: footer.ending(), ..plan }.for_batch(&locked.file, &batch)?;
        self.announce(plan.clone(), ids);
        Ok((locked, plan, batch))
    }

    pub fn lease_finished(&mut self) {
        // Its records were given up or handed back. Later plans must not bury it.
        if let Some(journal) = self.journal.as_mut().filter(|_| self.unsettled.is_none()) {
            journal.lease_finished(&mut self.written);
        }
    }

    /// Gives a file with our columns and with room, and the start of a plan for it.
    fn open(&mut self, path: &Path) -> io::Result<(Locked, Footer, Plan)> {
        loop {
            let locked = match lock::open(path, &mut OpenOptions::new()) {
                Ok(locked) if locked.file.metadata()?.len() > 0 => locked,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                empty => {
                    drop(empty);
                    self.create(path)?
                }
            };
            let (footer, start) = Footer::read(&locked.file)?;
            if let Some(difference) = schema::difference(&self.shared.columns, &footer.schema) {
                return Err(footer::unfit(difference));
            }
            let (found, before) = (locked.file.metadata()?, footer.ending());
            let is_full = found.len() >= self.shared.largest_file || before.len() > LONGEST_FOOTER;
            if is_full && !footer.batches.is_empty() {
                fs::rename(path, free_name(path)?)?;
                continue;
            }
            let named = (path.to_owned(), found.ino());
            if footer.batches.is_empty() || named != self.reachable {
                sync_folders_of(path)?;
                self.reachable = named.clone();
            }
            let (path, inode) = named;
            return Ok((locked, footer, Plan { path, inode, start, before, ..Plan::default() }));
        }
    }

    fn create(&mut self, path: &Path) -> io::Result<Locked> {
        let blank = footer::blank_file(schema::for_new_file(&self.shared.columns));
        let plan = Plan { path: path.to_owned(), before: blank.clone(), ..Plan::default() };
        self.announce(plan, Ids::default());
        self.shared.permissions.make_folder_of(path)?;
        let locked = lock::open(path, &mut self.shared.permissions.creating())?;
        let file: &File = &locked.file;
        if file.metadata()?.len() == 0 {
            file.write_all_at(&blank, 0).and_then(|()| file.sync_data())?;
        }
        self.conclude(false);
        Ok(locked)
    }

    fn announce(&mut self, plan: Plan, ids: Ids) {
        if let Some(Err(error)) = self.journal.as_mut().map(|journal| journal.plan(&plan, &ids)) {
            journal_file::warn(&self.shared.name, &error);
        }
        self.unsettled = Some((plan, ids));
    }

    fn conclude(&mut self, is_added: bool) {
        self.unsettled = None;
        self.journal.iter_mut().for_each(|journal| journal.conclude(is_added));
    }
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

/// The plugin's name for a full file.
fn free_name(path: &Path) -> io::Result<PathBuf> {
    let mut number = 0;
    loop {
        number += 1;
        let name = path.with_added_extension(number.to_string());
        match name.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(name),
            found => found?,
        };
    }
}

/// Another writer may have renamed the file since. If it is gone, the batch is written again.
fn settle_where_it_is(plan: &Plan, was_added: bool) -> io::Result<bool> {
    let renamed = || {
        let mut neighbours = plan.path.parent()?.read_dir().ok()?.flatten();
        neighbours.find(|entry| entry.ino() == plan.inode).map(|entry| entry.path())
    };
    let is_in_place = plan.path.metadata().is_ok_and(|found| found.ino() == plan.inode);
    let path = if is_in_place || plan.start == 0 { None } else { renamed() };
    let path = path.as_ref().unwrap_or(&plan.path);
    if !path.is_file() {
        // A file that cannot be looked at may well be there.
        return match path.metadata() {
            Err(it) if plan.start > 0 && it.kind() != ErrorKind::NotFound => Err(it),
            _ => Ok(false),
        };
    }
    plan.settle(&lock::open(path, &mut OpenOptions::new())?.file, was_added)
}
