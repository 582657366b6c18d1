//! Reads the rows of a table from the bytes of an SQLite database and of its write-ahead log, as
//! <https://sqlite.org/fileformat2.html> describes them. That is all that Fluent Bit's `db` needs,
//! and only once, which is not worth linking SQLite.

use foldhash::HashMap;

const MAGIC: &[u8] = b"SQLite format 3\0";
const FILE_HEADER: usize = 100;
const LOG_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const INTERIOR: u8 = 5;
const LEAF: u8 = 13;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Cell<'b> {
    Integer(i64),
    Text(&'b [u8]),
    Other,
}

type Pages<'b> = HashMap<usize, &'b [u8]>;

/// The first `COLUMNS` of each row, oldest row first. A row that is longer than a page is left out.
/// `None` if the bytes are no database, or a damaged one.
pub fn rows<'b, const COLUMNS: usize>(
    database: &'b [u8],
    log: &'b [u8],
    table: &str,
) -> Option<Vec<[Cell<'b>; COLUMNS]>> {
    if database.is_empty() {
        return Some(Vec::new());
    }
    let size = match number(database.starts_with(MAGIC).then_some(database)?, 16, 2)? {
        1 => 1 << 16,
        size => Some(size).filter(|size| *size >= 512)?,
    };
    let mut pages: Pages<'_> = (1..).zip(database.chunks_exact(size)).collect();
    apply_log(log, size, &mut pages);
    let wanted = [Cell::Text(b"table"), Cell::Text(table.as_bytes())];
    match walk(&mut pages, 1)?.into_iter().find(|row| row[..2] == wanted) {
        Some([_, _, _, Cell::Integer(root)]) => walk(&mut pages, root.try_into().ok()?),
        Some(_) => None,
        None => Some(Vec::new()),
    }
}

/// The log counts up to the last commit before a frame that is stale or torn.
fn apply_log<'b>(log: &'b [u8], size: usize, pages: &mut Pages<'b>) {
    let Some((header, frames)) = log.split_at_checked(LOG_HEADER) else { return };
    let word = if header[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let checksum = |sum: [u32; 2], bytes: &[u8]| {
        bytes.as_chunks().0.chunks_exact(2).fold(sum, |[first, second], pair| {
            let first = first.wrapping_add(word(pair[0])).wrapping_add(second);
            [first, second.wrapping_add(word(pair[1])).wrapping_add(first)]
        })
    };
    let (mut sum, mut uncommitted) = (checksum([0, 0], &header[..24]), Vec::new());
    for frame in frames.chunks_exact(FRAME_HEADER + size) {
        let page = &frame[FRAME_HEADER..];
        sum = checksum(checksum(sum, &frame[..8]), page);
        let has_sum = frame[16..FRAME_HEADER] == *sum.map(u32::to_be_bytes).as_flattened();
        if frame[8..16] != header[16..24] || !has_sum {
            return;
        }
        uncommitted.extend(number(frame, 0, 4).map(|number| (number, page)));
        if frame[4..8] != [0; 4] {
            pages.extend(uncommitted.drain(..));
        }
    }
}

/// It uses the pages up, so that a loop in the tree ends.
fn walk<'b, const COLUMNS: usize>(
    pages: &mut Pages<'b>,
    root: usize,
) -> Option<Vec<[Cell<'b>; COLUMNS]>> {
    let (mut open, mut rows) = (vec![root], Vec::new());
    while let Some(next) = open.pop() {
        let page = pages.remove(&next)?;
        let header = &page[if next == 1 { FILE_HEADER } else { 0 }..];
        let count = number(header, 3, 2)?;
        let cell = |start: usize, index: usize| page.get(number(header, start + 2 * index, 2)?..);
        match header[0] {
            INTERIOR => {
                open.push(number(header, 8, 4)?);
                for index in (0..count).rev() {
                    open.push(number(cell(12, index)?, 0, 4)?);
                }
            }
            LEAF => {
                for index in 0..count {
                    let mut cell = cell(8, index)?;
                    let (len, _row_id) = (varint(&mut cell)?, varint(&mut cell)?);
                    if len <= page.len() - 35 {
                        rows.push(row(cell.get(..len)?)?);
                    }
                }
            }
            _ => return None,
        }
    }
    Some(rows)
}

fn row<const COLUMNS: usize>(record: &[u8]) -> Option<[Cell<'_>; COLUMNS]> {
    let (mut types, mut values) = record.split_at_checked(varint(&mut &*record)?)?;
    varint(&mut types)?;
    let mut cells = [Cell::Other; COLUMNS];
    for cell in &mut cells {
        let kind = varint(&mut types)?;
        let fixed = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0].get(kind).copied();
        let bytes = values.split_off(..fixed.unwrap_or_else(|| (kind - 12) / 2))?;
        *cell = match kind {
            1..=6 => {
                let sign = i64::from(bytes[0].cast_signed() >> 7);
                Cell::Integer(bytes.iter().fold(sign, |sum, byte| sum << 8 | i64::from(*byte)))
            }
            8 | 9 => Cell::Integer(i64::from(kind == 9)),
            13.. if kind % 2 == 1 => Cell::Text(bytes),
            _ => Cell::Other,
        };
    }
    Some(cells)
}

fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..at + len)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut sum = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        sum = sum << 7 | usize::from(byte & 0x7F);
        if byte < 0x80 {
            return Some(sum);
        }
    }
    Some(sum << 8 | usize::from(*bytes.split_off_first()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SQLite wrote these with pages of 512 bytes. Row `n` of 40 has the offset `n * n * n`, and the
    /// log then sets that of the last row to 5, and to 2^40.
    const DATABASE: &[u8] = include_bytes!("sample.db");
    const LOG: &[u8] = include_bytes!("sample.db-wal");

    #[test]
    fn rows_are_those_of_the_last_whole_commit() {
        let mut torn = LOG.to_vec();
        *torn.last_mut().unwrap() ^= 1;
        for (log, last) in [(&[][..], 64_000), (&torn, 5), (LOG, 1 << 40)] {
            let all = rows::<4>(DATABASE, log, "in_tail_files").unwrap();
            assert_eq!(all.len(), 40);
            for (number, row) in (1_i64..).zip(all) {
                let name = format!("/var/log/{number}.log");
                let offset = Cell::Integer(if number == 40 { last } else { number.pow(3) });
                assert_eq!(row[1..], [Cell::Text(name.as_bytes()), offset, Cell::Integer(-number)]);
            }
        }
        assert_eq!(rows::<4>(DATABASE, LOG, "other"), Some(Vec::new()));
        assert_eq!(rows::<4>(&DATABASE[..1024], &[], "in_tail_files"), None);
    }
}
