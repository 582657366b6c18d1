//! Gathers records as rows, and appends them as one batch on commit.

use std::io::{self, ErrorKind};
use std::mem::take;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::Shared;
use super::columns::Cells;
use super::ids::Ids;
use super::schema::{Column, Source};
use super::store::Store;
use super::values::Converter;
use crate::event::msgpack::{Token, Value};
use crate::event::{Batch, Record};
use crate::output::lines::added::Adder;
use crate::output::{Answer, Cause, Commit, Sink, Verdict};

/// Any checkpoint makes the queue sync its cursor, without which the journal could not be emptied.
const CHECKPOINT: &[u8] = b"arrow";

/// What the delivery loop holds for a rejected record, beside a copy of it.
const COST_OF_REJECTING: usize = 512;

/// What came since the last commit.
#[derive(Default)]
pub struct Gathered {
    pub columns: Vec<Cells>,
    pub rows: usize,
    pub ids: Ids,
    /// With those that make no row.
    records: usize,
    /// Records that are in a file already.
    repeated: Ids,
    rejected: Vec<(usize, Verdict)>,
    rejected_bytes: usize,
}

pub struct Table {
    shared: Arc<Shared>,
    /// Of the columns that take a field, by its name.
    positions: HashMap<Box<[u8]>, usize>,
    converter: Converter,
    pub gathered: Gathered,
    pub store: Store,
}

impl Gathered {
    fn new(columns: &[Column]) -> Self {
        Self { columns: columns.iter().map(|it| Cells::new(&it.kind)).collect(), ..Self::default() }
    }
}

impl Table {
    pub fn new(shared: Arc<Shared>) -> Self {
        let fields = shared.columns.iter().zip(0..).filter(|(it, _)| it.source == Source::Field);
        Self {
            positions: fields.map(|(column, at)| (column.name.as_bytes().into(), at)).collect(),
            converter: Converter::default(),
            gathered: Gathered::new(&shared.columns),
            store: Store::new(shared.clone()),
            shared,
        }
    }

    /// `found` is all `None`, before and after.
    #[inline]
    fn add_row<'r>(
        &mut self,
        record: Record<'_>,
        body: Value<'r>,
        found: &mut [Option<Value<'r>>],
    ) -> Result<(), Cause> {
        let (columns, mut next) = (&self.shared.columns, 0);
        for (key, value) in body.members() {
            // Fields tend to come in the order of the columns.
            let at = match columns.get(next) {
                Some(column) if key.is_key(column.name.as_bytes()) => Some(next),
                _ => key.token().bytes().and_then(|name| self.positions.get(name)).copied(),
            };
            if let Some(at) = at {
                (found[at], next) = (Some(value), at + 1);
            }
        }
        let Gathered { columns: cells, rows, .. } = &mut self.gathered;
        for (at, column) in columns.iter().enumerate() {
            let (kind, out, converter) = (&column.kind, &mut cells[at].values, &mut self.converter);
            let written = match (column.source, found[at].take()) {
                (Source::Field, None) => Ok(false),
                (Source::Field, Some(value)) => converter.value(kind, value, out),
                (Source::Time, _) => converter.time(kind, record.entry.time, out).map(|()| true),
                (Source::Tag, _) => {
                    converter.scalar(kind, Token::Str(record.tag().as_bytes()), out).map(|()| true)
                }
            };
            match written {
                Ok(is_valid) => cells[at].end_value(is_valid),
                Err(misfit) => {
                    found.fill(None);
                    cells.iter_mut().for_each(|cells| cells.truncate(*rows));
                    let Column { name, kind_name, .. } = column;
                    let detail = format!("the value for {name:?} ({kind_name}) {misfit}");
                    return Err(Cause::new("column_type", detail));
                }
            }
        }
        *rows += 1;
        Ok(())
    }

    fn append(&mut self, gathered: &mut Gathered) -> Result<(), Answer> {
        let failed = |error: io::Error| {
            let reason = match error.kind() {
                ErrorKind::InvalidData | ErrorKind::Unsupported => "other_file",
                ErrorKind::ResourceBusy => "locked",
                _ => "write",
            };
            Answer::Failed(Cause::new(reason, error))
        };
        if self.store.settle().map_err(failed)? {
            let detail = "the last append was whole after all; its rows are passed over";
            return Err(Answer::Failed(Cause::new("write", detail)));
        }
        if gathered.columns.iter().any(Cells::is_overfull) {
            let cause = Cause::new("too_large", "a column takes 2 GiB in one batch");
            return Err(Answer::Split(Verdict::Reject(cause)));
        }
        match gathered.rows {
            0 => Ok(()),
            rows => self.store.append(take(&mut gathered.columns), rows, take(&mut gathered.ids)),
        }
        .map_err(failed)
    }
}

impl Sink for Table {
    fn resume(&mut self, folder: &Path) -> io::Result<()> {
        self.store.resume(folder)
    }

    fn write(&mut self, _: &str, batch: &Batch, records: Range<usize>) {
        let shared = self.shared.clone();
        let (mut adder, mut found) = (Adder::new(&shared.added), vec![None; shared.columns.len()]);
        for record in records.map(|index| batch.record(index)) {
            let id = record.entry.id;
            if !self.store.written.is_empty() && self.store.written.take(id) {
                self.gathered.repeated.push(id);
                self.gathered.records += 1;
                continue;
            }
            let row = if shared.added.is_empty() {
                self.add_row(record, record.body(), &mut found)
            } else {
                let body = adder.add_to(record.body(), record);
                self.add_row(record, body, &mut vec![None; found.len()])
            };
            if let Err(cause) = row {
                self.gathered.rejected.push((self.gathered.records, Verdict::Reject(cause)));
                self.gathered.rejected_bytes += record.size() + COST_OF_REJECTING;
            } else {
                self.gathered.ids.push(id);
            }
            self.gathered.records += 1;
        }
    }

    fn size(&self) -> usize {
        let Gathered { columns, ids, repeated, rejected_bytes, .. } = &self.gathered;
        let cells: usize = columns.iter().map(Cells::size).sum();
        cells + ids.size() + repeated.size() + rejected_bytes
    }

    fn commit(&mut self) -> Commit {
        let mut gathered =
            std::mem::replace(&mut self.gathered, Gathered::new(&self.shared.columns));
        let answer = match self.append(&mut gathered) {
            Ok(()) => Answer::AllBut(gathered.rejected),
            Err(answer) => {
                // They come again with the others.
                self.store.written.add(&gathered.repeated);
                answer
            }
        };
        Commit { checkpoint: Some(CHECKPOINT.to_vec()), ..answer.into() }
    }

    fn lease_finished(&mut self) {
        self.store.lease_finished();
    }
}
