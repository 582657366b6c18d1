//! Finds what a rotation has made of a file, in the folder that it was in.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::mark::{self, Key, Mark, Sample, birth, key_of};

/// How the paths of a file's rotated forms start: `/logs/app` for `/logs/app.log`.
pub fn stem(place: &str) -> &str {
    let name = place.rfind('/').map_or(0, |slash| slash + 1);
    let dot = place[name..].match_indices('.').find(|(at, _)| *at > 0);
    dot.map_or(place, |(at, _)| &place[..name + at])
}

/// The files whose paths have this start, and no letter or digit next.
pub fn neighbours(place: &str, start: &str) -> impl Iterator<Item = (String, Metadata)> {
    let fits = move |path: &&str| {
        let goes_on = |rest: &str| !start.is_empty() && rest.starts_with(char::is_alphanumeric);
        path.strip_prefix(start).is_some_and(|rest| !goes_on(rest))
    };
    let entries = Path::new(place).parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(move |entry| {
        let path = entry.path().to_str().filter(fits)?.to_owned();
        Some((path, entry.metadata().ok().filter(Metadata::is_file)?))
    })
}

/// The file with the mark's inode. Only samples can vouch for one with quite another name.
pub fn renamed(mark: &Mark) -> Option<(String, Metadata)> {
    let is_it =
        |found: &Metadata| found.is_file() && found.ino() == mark.inode && mark.may_be_of(found);
    let start = if mark.head.is_empty() { stem(&mark.place) } else { "" };
    let unmoved = fs::metadata(&mark.place).ok().filter(is_it).map(|it| (mark.place.clone(), it));
    unmoved.or_else(|| neighbours(&mark.place, start).find(|(_, found)| is_it(found)))
}

/// The mark, moved to the copy that was made before the file was truncated.
pub fn copy(mark: &Mark, is_known: impl Fn(Key) -> bool) -> Option<(Mark, Key)> {
    let is_copy = |(path, found): &(String, Metadata)| {
        !mark.head.is_empty()
            && !is_known(key_of(found))
            && mark::open(path).is_ok_and(|(file, _)| {
                let has = |sample: &Sample| sample.is_in(&file).unwrap_or(false);
                has(&mark.head) && (found.len() < mark.seam.end || has(&mark.seam))
            })
    };
    let copies = neighbours(&mark.place, stem(&mark.place)).filter(is_copy);
    let (place, found) = copies.max_by_key(|(_, found)| found.modified().ok())?;
    let mut mark = Mark { place, inode: found.ino(), born: None, ..mark.clone() };
    // Lines that were written between the copy and the truncation may have been read.
    if found.len() < mark.seam.end {
        mark.offset = mark.offset.min(found.len());
        mark.seam = Sample::of(&[], mark.offset);
    }
    Some((mark, key_of(&found)))
}

/// The files that later rotations have named like the one at `place`, oldest first.
pub fn later(old_place: &str, place: &str, own: &Metadata) -> Vec<(String, Metadata)> {
    let start = if place.starts_with(old_place) { old_place } else { stem(old_place) };
    let shape = |path: &str| path.strip_prefix(start).map(|it| it.replace(char::is_numeric, ""));
    let age = |found: &Metadata| (birth(found), found.modified().ok());
    let is_later = |(path, found): &(String, Metadata)| {
        shape(path) == shape(place) && shape(path) != shape(old_place) && age(found) > age(own)
    };
    let mut all = Vec::from_iter(neighbours(place, start).filter(is_later));
    all.sort_by_key(|(_, found)| age(found));
    all
}
