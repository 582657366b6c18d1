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
use crate::output::entries::{Entries, LEASES_TO_WAIT, next_entry};

pub struct Journal {
    entries: Entries,
    /// Where the last plan starts.
    planned_at: u64,
    is_spent: bool,
    leases: u32,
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
        let (entries, content) = Entries::open(folder, "batches")?;
        let mut journal = Self { entries, planned_at: 0, is_spent: false, leases: 0 };
        let (mut past, mut rest, mut end) = (Past::default(), &content[..], 0);
        while let Some(entry) = next_entry(&mut rest) {
            journal.is_spent = entry.token() == Token::Nil;
            match entry.token() {
                Token::Nil => past.written = IdBag::default(),
                Token::Bool(_) => {
                    let Some((plan, ids)) = past.unsettled.take() else { break };
                    past.written.add(&ids);
                    past.last_added = Some(plan);
                }
                _ => (journal.planned_at, past.unsettled) = (end, read_plan(entry)),
            }
            end = (content.len() - rest.len()) as u64;
        }
        journal.entries.cut(end)?;
        Ok((journal, past))
    }

    pub fn plan(&mut self, plan: &Plan, ids: &Ids) -> io::Result<()> {
        if self.is_spent {
            self.entries.cut(0)?;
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
        self.planned_at = self.entries.end();
        self.entries.add(&entry, true)
    }

    pub fn conclude(&mut self, is_added: bool) {
        // A plan that could not be noted has no outcome either.
        if self.planned_at >= self.entries.end() || self.is_spent {
            return;
        }
        let noted = if is_added {
            let mut entry = Vec::new();
            write::bool(&mut entry, true);
            self.entries.add(&entry, false)
        } else {
            self.entries.cut(self.planned_at).and_then(|()| self.entries.sync())
        };
        if noted.is_err() {
            // Forgetting can only double records, while a plan left open could cut later ones.
            let _ = self.entries.cut(0);
        }
    }

    /// All records that were appended in this run have left the queue.
    pub fn lease_finished(&mut self, written: &mut IdBag) {
        self.leases = self.leases.saturating_add(1);
        if !self.is_spent && (written.is_empty() || self.leases >= LEASES_TO_WAIT) {
            (*written, self.is_spent) = (IdBag::default(), true);
            let mut entry = Vec::new();
            write::nil(&mut entry);
            // Without it, the next run only waits for records that do not come.
            let _ = self.entries.add(&entry, false);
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
