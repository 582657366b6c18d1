//! Finds the chunks that Fluentd has left, and the outputs that they were for.

use std::io;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::codec::fluentd_chunk::Name;
use crate::metrics::Metrics;
use crate::output::FluentdBuffer;

/// Deeper than `root_dir/workerN/ID/buffer`.
const MAX_DEPTH: usize = 6;
const CHUNKS: &str = "logweir_fluentd_chunks";

/// An output that may get chunks.
#[derive(Clone)]
pub struct Heir {
    pub output: String,
    pub buffer: FluentdBuffer,
}

impl Heir {
    /// What stands before the key in a chunk's name.
    pub fn prefix(&self) -> Option<String> {
        let name = self.buffer.path.as_ref()?.file_name()?.to_str()?;
        Some(name.split_once('*').map_or_else(|| format!("{name}."), |(start, _)| start.to_owned()))
    }

    /// Whether its buffer path, as far as that exists and has no `*`, is in `folder`.
    pub fn is_within(&self, folder: &Path) -> bool {
        let mut above = self.buffer.path.iter().flat_map(|path| path.ancestors());
        let place = above.find_map(|path| path.canonicalize().ok());
        place
            .zip(folder.canonicalize().ok())
            .is_some_and(|(place, folder)| place.starts_with(folder))
    }

    /// Each with the length of the pattern that found it.
    fn chunks(&self) -> Vec<(PathBuf, usize)> {
        let Some(path) = self.buffer.path.as_ref().and_then(|path| path.to_str()) else {
            return Vec::new();
        };
        let pieces: Vec<_> =
            path.trim_end_matches('/').split('*').map(glob::Pattern::escape).collect();
        let path = pieces.join("*");
        let ends = match path.rsplit('/').next().is_some_and(|name| name.contains('*')) {
            true => &["", ".*"][..],
            false => &["/*", "/worker[0-9]*/*", ".*"],
        };
        let found =
            ends.iter().filter_map(|end| glob::glob(&format!("{path}{end}")).ok()).flatten();
        let chunks = found.flatten().filter(|file| is_chunk(file));
        chunks.filter_map(|file| Some((file.canonicalize().ok()?, path.len()))).collect()
    }
}

fn is_chunk(file: &Path) -> bool {
    file.file_name().and_then(|name| Name::parse(name.to_str()?)).is_some() && file.is_file()
}

/// The chunks at the outputs' buffer paths. Of two paths that fit a chunk, the longer has it.
pub fn claims(heirs: &[Heir]) -> HashMap<PathBuf, &Heir> {
    let of = |heir| Heir::chunks(heir).into_iter().map(move |(file, fit)| (file, fit, heir));
    let mut all: Vec<_> = heirs.iter().flat_map(of).collect();
    all.sort_by_key(|(_, fit, _)| *fit);
    all.into_iter().map(|(file, _, heir)| (file, heir)).collect()
}

/// The chunks in and under `folder`, the oldest first.
pub fn chunks_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let unreadable = |folder: &Path, error: io::Error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", folder.display()))
    };
    let top = folder.canonicalize().map_err(|error| unreadable(folder, error))?;
    let (mut folders, mut chunks) = (vec![(top, 0)], Vec::new());
    while let Some((folder, depth)) = folders.pop() {
        for entry in folder.read_dir().map_err(|error| unreadable(&folder, error))? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, entry.path());
            // A volume's `lost+found` is root's alone.
            if kind.is_dir() && depth < MAX_DEPTH && entry.file_name() != "lost+found" {
                folders.push((path, depth + 1));
            } else if kind.is_file() && is_chunk(&path) {
                chunks.push((entry.metadata()?.modified()?, path));
            }
        }
    }
    chunks.sort();
    Ok(chunks.into_iter().map(|(_, path)| path).collect())
}

/// Those of `chunks` that a process has open, as far as this one may know. A running Fluentd has
/// all of its own open.
pub fn in_use(chunks: &[PathBuf]) -> HashSet<PathBuf> {
    let chunks: HashSet<_> = chunks.iter().collect();
    let descriptors = glob::glob("/proc/[0-9]*/fd/*").into_iter().flatten().flatten();
    descriptors
        .filter_map(|link| link.read_link().ok())
        .filter(|file| chunks.contains(file))
        .collect()
}

/// Logs and counts the chunks that wait for an import.
pub fn report(heirs: &[Heir], metrics: &Metrics) {
    let claims = claims(heirs);
    for heir in heirs.iter().filter(|heir| heir.buffer.path.is_some()) {
        let own =
            claims.iter().filter(|(_, owner)| owner.output == heir.output).map(|(file, _)| file);
        let files: Vec<_> =
            own.filter_map(|file| Some((file, file.metadata().ok()?.len()))).collect();
        let help =
            "Chunks that Fluentd has left in an output's buffer path, and that are not imported.";
        metrics.gauge(CHUNKS, help, &[("output", &heir.output)]).set(files.len() as i64);
        let Some((first, _)) = files.first() else { continue };
        let mut above = first.ancestors().skip(1);
        let folder = above.find(|folder| files.iter().all(|(file, _)| file.starts_with(folder)));
        tracing::warn!(
            output = heir.output,
            chunks = files.len(),
            bytes = files.iter().map(|(_, bytes)| bytes).sum::<u64>(),
            advice = format!("run: logweir buffer import {}", folder.unwrap_or(first).display()),
            "Fluentd has left chunks, which are not delivered until they are imported"
        );
    }
}
