//! Gathers lines by file, and appends them on commit.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Shared;
use super::append::{self, Appender};
use super::journal::{Journal, Planned};
use super::parts::{MOST_REMEMBERED, Parts};
use crate::event::{Batch, RecordId, Time};
use crate::output::disk::journal_file;
use crate::output::{Answer, Cause, Commit, DocumentWriter, Sink, Verdict};

const MOST_OPEN_FILES: usize = 32;

/// Any checkpoint makes the queue sync its cursor, without which the journal could not be emptied.
const CHECKPOINT: &[u8] = b"file";

/// What one commit adds to one file.
#[derive(Default)]
struct Lines {
    path: String,
    bytes: Vec<u8>,
    ids: Vec<RecordId>,
    /// The links that may lead here, each with the time of a record.
    links: HashMap<String, Time>,
    error: Option<io::Error>,
}

pub struct Files {
    shared: Arc<Shared>,
    writer: DocumentWriter,
    journal: Option<Journal>,
    parts: Parts,
    /// The time of the record that moved each link last.
    links: HashMap<String, Time>,
    files: IndexMap<String, Lines, RandomState>,
    /// The records as they were written: their file, unless they are in it already, and their count.
    runs: Vec<(Option<usize>, usize)>,
    size: usize,
}

impl Files {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            writer: DocumentWriter::default(),
            journal: None,
            parts: Parts::default(),
            links: HashMap::default(),
            files: IndexMap::default(),
            runs: Vec::new(),
            size: 0,
        }
    }

    fn add(&mut self, path: &str, batch: &Batch, records: Range<usize>) {
        let position = self.files.get_index_of(path).unwrap_or_else(|| {
            self.size += path.len();
            let lines = Lines { path: path.to_owned(), ..Lines::default() };
            self.files.insert_full(path.to_owned(), lines).0
        });
        self.runs.push((Some(position), records.len()));
        let lines = &mut self.files[position];
        lines.ids.extend(batch.entries[records.clone()].iter().map(|entry| entry.id));
        if let Some(link) = &self.shared.symlink {
            let last = batch.record(records.end - 1);
            // A time in the future must not hold the link where it is.
            let time = last.entry.time.min(last.received());
            lines.links.insert(link.renderer().render(last).to_owned(), time);
        }
        let before = lines.bytes.len();
        self.shared.layout.write(&mut self.writer, batch, records, &mut lines.bytes);
        self.size += lines.bytes.len() - before;
    }

    /// Opens the next of the `waiting` files. It waits for a lock only while it holds none.
    fn open_some<'l>(
        &mut self,
        waiting: &mut VecDeque<&'l mut Lines>,
    ) -> Vec<(&'l mut Lines, PathBuf, Appender)> {
        let mut open = Vec::new();
        while open.len() < MOST_OPEN_FILES
            && let Some(lines) = waiting.pop_front()
        {
            let path = self.parts.current(&lines.path, &self.shared.parts);
            match Appender::open(&path, self.shared.permissions, open.is_empty()) {
                Ok(Some(file)) => open.push((lines, path, file)),
                Ok(None) => {
                    waiting.push_front(lines);
                    break;
                }
                Err(error) => lines.error = Some(error),
            }
        }
        open
    }

    fn append(&mut self, mut open: Vec<(&mut Lines, PathBuf, Appender)>) {
        let plan = open.iter().filter_map(|(lines, path, file)| {
            Some(Planned { path, start: file.start?, bytes: &lines.bytes, ids: &lines.ids })
        });
        let plan: Vec<_> = plan.collect();
        let planned = self.journal.as_mut().map(|journal| journal.plan(&plan));
        if let Some(Err(error)) = &planned {
            journal_file::warn(&self.shared.name, error);
        }
        for (lines, _, file) in &mut open {
            lines.error = file.write(&lines.bytes).err();
        }
        for (lines, _, file) in open.iter_mut().filter(|(lines, ..)| lines.error.is_none()) {
            lines.error = file.sync().err();
        }
        if let (Some(journal), Some(Ok(()))) = (&mut self.journal, planned) {
            let planned = open.iter().filter(|(.., file)| file.start.is_some());
            journal.conclude(&planned.map(|(lines, ..)| lines.error.is_none()).collect::<Vec<_>>());
        }
        for (lines, path, _) in open.into_iter().filter(|(lines, ..)| lines.error.is_none()) {
            lines.links.drain().for_each(|(link, time)| self.point(link, time, &path));
        }
    }

    /// Late records do not turn a link back to an older file.
    fn point(&mut self, link: String, time: Time, file: &Path) {
        if self.links.get(&link).is_some_and(|last| *last > time) {
            return;
        }
        if let Err(error) = append::point(link.as_ref(), file, self.shared.permissions) {
            tracing::warn!(output = self.shared.name, file = &*link, %error, advice = "check the permissions of its folder", "cannot make the symbolic link; records are not affected");
        }
        if self.links.len() >= MOST_REMEMBERED {
            self.links.clear();
        }
        self.links.insert(link, time);
    }

    /// A fault of one path must not hold up the others, unless there are none.
    fn verdict(&self, lines: &Lines) -> Verdict {
        use ErrorKind::{InvalidFilename, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let Some(error) = &lines.error else { return Verdict::Delivered };
        let cause = |reason| Cause::new(reason, format!("{:?}: {error}", lines.shown_path()));
        match error.kind() {
            StorageFull | QuotaExceeded | ReadOnlyFilesystem => Verdict::Retry(cause("write")),
            _ if !self.shared.path.depends_on_senders() => Verdict::Retry(cause("write")),
            InvalidFilename => Verdict::Reject(cause("invalid_path")),
            _ => {
                tracing::warn!(output = self.shared.name, file = &*lines.shown_path(), %error, advice = "check the path and its permissions", "cannot write a file; its records are parked and written later");
                Verdict::Park(cause("write"))
            }
        }
    }
}

impl Lines {
    fn shown_path(&self) -> String {
        self.path.replace(super::path::PART, "${part}")
    }
}

impl Sink for Files {
    fn resume(&mut self, folder: &Path) -> io::Result<()> {
        let opened = Journal::open(folder, self.shared.built);
        self.journal = journal_file::unless_full(opened, &self.shared.name)?;
        Ok(())
    }

    fn write(&mut self, path: &str, batch: &Batch, records: Range<usize>) {
        if !self.journal.as_ref().is_some_and(Journal::expects_repeats) {
            return self.add(path, batch, records);
        }
        for index in records {
            let id = batch.entries[index].id;
            match self.journal.as_mut().is_some_and(|journal| journal.take_written(id)) {
                true => self.runs.push((None, 1)),
                false => self.add(path, batch, index..index + 1),
            }
        }
    }

    fn size(&self) -> usize {
        self.size
    }

    fn commit(&mut self) -> Commit {
        let (mut files, runs) = (std::mem::take(&mut self.files), std::mem::take(&mut self.runs));
        self.size = 0;
        for lines in files.values_mut() {
            lines.bytes = self.shared.compression.encode(std::mem::take(&mut lines.bytes));
        }
        let mut waiting: VecDeque<_> = files.values_mut().collect();
        while !waiting.is_empty() {
            let open = self.open_some(&mut waiting);
            self.append(open);
        }
        let verdicts: Vec<_> = files.values().map(|lines| self.verdict(lines)).collect();
        let runs = runs
            .into_iter()
            .map(|(file, count)| (file.map_or(&Verdict::Delivered, |file| &verdicts[file]), count));
        Commit { checkpoint: Some(CHECKPOINT.to_vec()), ..Answer::of_runs(runs).into() }
    }

    fn lease_finished(&mut self) {
        self.journal.iter_mut().for_each(Journal::lease_finished);
    }
}
