//! Gets the unread rest of a file back from what a rotation has compressed with gzip.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use flate2::read::MultiGzDecoder;

use super::mark::{self, Mark, SAMPLE_BYTES, birth};
use super::rotated;

/// The rest lies in the data directory, outside the buffer's budget.
const MAX_REST_BYTES: u64 = 256 << 20;
/// File systems take their times from a coarser clock.
const SLACK: Duration = Duration::from_secs(2);

/// A nameless file in `folder` that fits the mark, but for its birth. What was read is a hole in it.
pub fn rest(mark: &Mark, folder: &Path) -> io::Result<Option<File>> {
    let earliest = mark.read_at.saturating_sub(SLACK.as_nanos() as u64);
    let neighbours = rotated::neighbours(&mark.place, rotated::stem(&mark.place));
    let mut packed = Vec::from_iter(neighbours.filter(|(path, found)| {
        !mark.head.is_empty()
            && path.ends_with(".gz")
            && birth(found).is_none_or(|born| born >= earliest)
    }));
    packed.sort_by_key(|(_, found)| std::cmp::Reverse(found.modified().ok()));
    for (path, _) in packed {
        let Ok((file, _)) = mark::open(path) else { continue };
        if let Some(rest) = unpack(MultiGzDecoder::new(file), mark, folder)? {
            return Ok(Some(rest));
        }
    }
    Ok(None)
}

fn unpack(mut text: impl Read, mark: &Mark, folder: &Path) -> io::Result<Option<File>> {
    let mut rest = tempfile::tempfile_in(folder)?;
    let has_head = io::copy(&mut text.by_ref().take(SAMPLE_BYTES), &mut rest).is_ok();
    if !has_head || !mark.head.is_in(&rest)? {
        return Ok(None);
    }
    let hole = mark.offset.saturating_sub(2 * SAMPLE_BYTES);
    io::copy(&mut text.by_ref().take(hole), &mut io::sink())?;
    rest.seek(SeekFrom::Start(SAMPLE_BYTES + hole))?;
    if io::copy(&mut text.take(MAX_REST_BYTES), &mut rest)? == MAX_REST_BYTES {
        return Err(io::Error::other("it was compressed with over 256 MiB unread"));
    }
    Ok(mark.seam.is_in(&rest)?.then_some(rest))
}
