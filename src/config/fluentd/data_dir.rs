//! Where the buffer goes when the file names only Fluentd's buffer paths.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::section::Text;
use crate::buffer::{has_output, is_data_directory};

const NAME: &str = "logweir";

/// `logweir/` under the paths' common parent, or as far above the first as its volume reaches.
pub fn beside(buffer_paths: &[Text], outputs: &[&str]) -> Option<Text> {
    let first = buffer_paths.first()?;
    let paths: Vec<_> = buffer_paths.iter().map(|path| fixed_part(&path.value)).collect();
    let is_common = |above: &&Path| paths.iter().all(|(_, parent)| parent.starts_with(above));
    let common = paths[0].1.ancestors().find(is_common)?;

    // Adding an output, or removing one, must not move the directory away from its records.
    let near = paths.iter().flat_map(|(folder, parent)| [folder.as_path(), parent]);
    // Nor must a change of user: one that cannot be read is chosen, and fails to open.
    let is_used = |root: PathBuf| is_data_directory(&root).unwrap_or_else(|_| root.is_dir());
    let used = std::iter::once(common).chain(near).find(|folder| is_used(folder.join(NAME)));
    // One that is further up may be another server's, unless it has a queue of this one.
    let is_ours =
        |above: &&Path| outputs.iter().any(|output| has_output(&above.join(NAME), output));
    let used =
        used.or_else(|| paths.iter().flat_map(|(_, parent)| parent.ancestors()).find(is_ours));
    let own = &paths[0].0;
    let usable =
        own.ancestors().take_while(|above| above.starts_with(common) && serves(above, own));
    let folder = used.or(usable.last()).unwrap_or(own);
    Some(first.span.text(folder.join(NAME).display().to_string()))
}

/// The folder that holds the chunks, and the parent of the path.
fn fixed_part(path: &str) -> (PathBuf, PathBuf) {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let is_fixed = |part: &std::path::Component<'_>| {
        !part.as_os_str().to_string_lossy().contains(['*', '$', '%'])
    };
    let folder: PathBuf = whole.components().take_while(is_fixed).collect();
    let parent = folder.parent().filter(|_| folder == whole).unwrap_or(&folder).to_owned();
    (folder, parent)
}

/// The first of the paths that is not on the volume of `root_dir`.
pub fn apart_from<'p>(root_dir: &Text, buffer_paths: &'p [Text]) -> Option<&'p Text> {
    let device = |path: &Text| existing(&fixed_part(&path.value).0).map(|(device, _)| device);
    buffer_paths.iter().find(|path| device(path) != device(root_dir))
}

/// As much of `path` as exists, and its device.
fn existing(path: &Path) -> Option<(u64, PathBuf)> {
    path.ancestors().find_map(|found| Some((found.metadata().ok()?.dev(), found.to_owned())))
}

/// Whether `above` can be written to, and is on the volume of `folder`.
fn serves(above: &Path, folder: &Path) -> bool {
    let Some(((device, found), (wanted, _))) = existing(above).zip(existing(folder)) else {
        return false;
    };
    above.parent().is_some() && device == wanted && access(&found, Access::WRITE_OK).is_ok()
}
