//! Names the open file, and tells after a crash which of the queued records are in it already.
//!
//! - A plan with the ids of its records is synced before the file is touched.
//! - `true` follows once the batch is in the file. A plan of which nothing came is taken back. One
//!   with neither was cut short, and the file decides.
//! - A nil says that the records of all plans so far have left the queue. The next plan then starts
//!   the journal anew.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::append::Plan;
use super::ids::{IdBag, Ids};
use crate::event::msgpack::{Token, Value, write};
use crate::output::disk::journal_file::{JournalFile, next_entry};

pub struct Journal {
    file: JournalFile,
    is_spent: bool,
}

/// What an earlier run has left.
#[derive(Default)]
pub struct Past {
    pub written: IdBag,
    pub last_added: Option<Plan>,
    pub unsettled: Option<(Plan, Ids)>,
}

impl Journal {
    pub fn open(folder: &Path) -> io::Result<(Self, Past)> {
        let (file, content) = JournalFile::open(folder, "batches")?;
        let mut journal = Self { file, is_spent: false };
        let (mut past, mut rest, mut planned_at, mut end) = (Past::default(), &content[..], 0, 0);
        while let Some(entry) = next_entry(&mut rest) {
            journal.is_spent = entry.token() == Token::Nil;
            match entry.token() {
                Token::Nil => past.written = IdBag::default(),
                Token::Bool(_) => {
                    let Some((plan, ids)) = past.unsettled.take() else { break };
                    past.written.add(&ids);
                    past.last_added = Some(plan);
                }
                _ => (planned_at, past.unsettled) = (end, read_plan(entry)),
            }
            end = content.len() - rest.len();
        }
        journal.file.go_on(planned_at, end)?;
        Ok((journal, past))
    }

    pub fn plan(&mut self, plan: &Plan, ids: &Ids) -> io::Result<()> {
        if self.is_spent {
            self.file.clear()?;
            self.is_spent = false;
        }
        let mut entry = Vec::new();
        write::array(&mut entry, 10);
        for number in [plan.inode, plan.start, plan.anchor, plan.body_length, plan.spare] {
            write::uint(&mut entry, number);
        }
        let path = plan.path.as_os_str().as_bytes();
        for bytes in [path, &plan.header, &plan.before, &plan.after, &ids.encode()] {
            write::bin(&mut entry, bytes);
        }
        self.file.plan(&entry)
    }

    pub fn conclude(&mut self, is_added: bool) {
        if !self.is_spent {
            let mut entry = Vec::new();
            write::bool(&mut entry, true);
            self.file.conclude(is_added.then_some(&entry), false);
        }
    }

    /// All records that were appended in this run have left the queue.
    pub fn lease_finished(&mut self, written: &mut IdBag) {
        if (!self.file.count_lease() || written.is_empty()) && !self.is_spent {
            (*written, self.is_spent) = (IdBag::default(), true);
            let mut entry = Vec::new();
            write::nil(&mut entry);
            // Without it, the next run only waits for records that do not come.
            let _ = self.file.add(&entry, false);
        }
    }
}

fn read_plan(entry: Value<'_>) -> Option<(Plan, Ids)> {
    use Token::{Bin, Uint};
    let tokens: Vec<_> = entry.items().map(Value::token).collect();
    let (numbers, bytes) = tokens.split_first_chunk()?;
    let [Uint(inode), Uint(start), Uint(anchor), Uint(body_length), Uint(spare)] = *numbers else {
        return None;
    };
    let [Bin(path), Bin(header), Bin(before), Bin(after), Bin(ids)] = *bytes else { return None };
    let (path, header) = (OsStr::from_bytes(path).into(), header.into());
    let (before, after) = (before.into(), after.into());
    let plan = Plan { path, inode, start, anchor, header, body_length, spare, before, after };
    Some((plan, Ids::decode(ids)))
}
