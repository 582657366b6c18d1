//! Takes over the chunks in Fluentd's file buffers.
//!
//! - A chunk is read to its end before any of it is queued, so a damaged one changes nothing.
//! - It is removed only once all its records are synced, and only if it has not grown meanwhile.
//! - Its records get the same ids each time, so what a second import repeats is not indexed twice.

mod finding;
mod reading;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::finding::Heir;
use self::reading::{Chunk, meta_path};
use super::{LOOK_EVERY, Meter, Upkeep};
use crate::intake::Load;
use crate::settings::no_such;

/// How long a full queue may make no room.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Import {
    pub folder: PathBuf,
    /// For all chunks, whatever their paths say.
    pub output: Option<String>,
    /// For chunks that name none.
    pub tag: Option<String>,
    pub keep: bool,
    /// Takes what precedes the damage in a chunk.
    pub salvage: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Imported {
    pub chunks: u64,
    pub records: u64,
    pub left: Vec<Left>,
}

#[derive(Serialize, Deserialize)]
pub struct Left {
    pub path: String,
    pub cause: String,
}

impl Upkeep {
    pub fn report_fluentd_chunks(&self) {
        finding::report(&self.heirs, &self.metrics);
    }

    pub(super) fn import(&self, import: &Import, meter: &mut Meter) -> io::Result<Imported> {
        let named = import.output.as_ref().map(|name| self.heir_named(name)).transpose()?;
        // Beside its own chunks lie those of outputs that were removed, often with the same records.
        let only = self
            .heirs
            .first()
            .filter(|heir| self.heirs.len() == 1 && !heir.is_within(&import.folder));
        let (files, claims) = (finding::chunks_in(&import.folder)?, finding::claims(&self.heirs));
        let (in_use, mut imported) = (finding::in_use(&files), Imported::default());
        let outcome = files.iter().try_for_each(|file| {
            let cause = match named.or(claims.get(file).copied()).or(only) {
                _ if in_use.contains(file) => Some("it is in use; stop Fluentd first".to_owned()),
                Some(heir) => self.import_chunk(file, heir, import, &mut imported, meter)?,
                None => Some(
                    "it is in no output's buffer path; name the output with --output".to_owned(),
                ),
            };
            imported
                .left
                .extend(cause.map(|cause| Left { path: file.display().to_string(), cause }));
            Ok(())
        });
        let Imported { chunks, records, left } = &imported;
        tracing::info!(target: crate::logging::ON_REQUEST, chunks, records, left = left.len(), "imported from Fluentd's buffer");
        self.report_fluentd_chunks();
        outcome.map(|()| imported)
    }

    fn heir_named(&self, name: &str) -> io::Result<&Heir> {
        self.heirs.iter().find(|heir| heir.output == name).ok_or_else(|| {
            let names: Vec<_> = self.heirs.iter().map(|heir| &heir.output).collect();
            io::Error::other(no_such("output", name, &names))
        })
    }

    /// Tells why the chunk is left, if it is.
    fn import_chunk(
        &self,
        file: &Path,
        heir: &Heir,
        import: &Import,
        imported: &mut Imported,
        meter: &mut Meter,
    ) -> io::Result<Option<String>> {
        let size = || file.metadata().map(|file| file.len()).ok();
        let (size_before, chunk) = (size(), Chunk::open(file, heir, import.tag.as_deref()));
        let check = chunk.read(|_| meter.advance(0))?;
        // Fluentd may have died between making the two files and writing to them.
        let meta_fault = chunk.meta_fault.clone().filter(|_| size_before != Some(0));
        if let Some(damage) = check.damage.or(meta_fault.clone()).filter(|_| !import.salvage) {
            return Ok(Some(damage));
        }
        meter.progress.total += check.records;
        let pass = chunk.read(|load| self.queue(load, heir, meter))?;
        imported.records += pass.records;
        if let Some(damage) = pass.damage.or(meta_fault) {
            return Ok(Some(format!("{damage}; {} records are imported", pass.records)));
        }
        if size() != size_before {
            return Ok(Some("it has changed meanwhile; stop Fluentd, and import again".to_owned()));
        }
        imported.chunks += 1;
        let removed = if import.keep { Ok(()) } else { remove(file) };
        Ok(removed.err().map(|error| format!("it is imported, but cannot be removed: {error}")))
    }

    /// Returns once the records are synced.
    fn queue(&self, load: Load, heir: &Heir, meter: &mut Meter) -> io::Result<()> {
        let (records, since) = (load.records(), Instant::now());
        if records == 0 {
            return Ok(());
        }
        while !self.replayer.has_room(&heir.output) {
            if since.elapsed() > PATIENCE {
                return Err(io::Error::other(format!(
                    "the queue of {:?} is full and does not drain; import the rest once it does",
                    heir.output
                )));
            }
            meter.advance(0)?;
            std::thread::sleep(LOOK_EVERY);
        }
        let route = heir.buffer.route.clone().map(|route| route.value);
        let import = self.replayer.import(load, heir.output.clone(), route);
        tokio::runtime::Handle::current().block_on(import)?;
        meter.advance(records)
    }
}

/// The chunk goes first: without its meta file it would be imported again under another tag.
fn remove(chunk: &Path) -> io::Result<()> {
    std::fs::remove_file(chunk)?;
    match std::fs::remove_file(meta_path(chunk)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
