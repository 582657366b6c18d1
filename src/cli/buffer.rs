use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde_json::json;

use super::printing::{print_rows, say};
use super::{Place, Result, chores, reading, wrong_usage};
use crate::buffer::{DEAD_LETTERS, Snapshot, Soundness, parked_queue_after};
use crate::event::Time;
use crate::server::{Chore, Import, Imported, Purged, Registry, Selection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues; with --tag, count their records by tag
    Ls {
        #[command(flatten)]
        choice: Choice,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Print the queued records as JSON lines
    Cat {
        #[command(flatten)]
        choice: Choice,
        /// Accepted as elsewhere; these lines are always JSON
        #[arg(long)]
        json: bool,
    },
    /// Read every frame, and fail if any is damaged
    Verify {
        /// Only this queue; may be repeated
        #[arg(long, value_name = "NAME")]
        queue: Vec<String>,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Delete queued records; dead letters only if --queue names them
    Purge {
        #[command(flatten)]
        choice: Choice,
        /// Only list what would be deleted
        #[arg(long)]
        dry_run: bool,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Take over the chunks in a stopped Fluentd's file buffer, and remove them
    Import(ImportArguments),
}

#[derive(clap::Args)]
pub struct ImportArguments {
    /// Holds the chunks, also in folders below it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The output for all of them [default: the one whose buffer path a chunk is in]
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// The tag for chunks that name none
    #[arg(long)]
    tag: Option<String>,
    /// Leave the files where they are
    #[arg(long)]
    keep: bool,
    /// Import what precedes the damage in a chunk, which is left all the same
    #[arg(long)]
    salvage: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Choice {
    /// Only this queue; may be repeated
    #[arg(long, value_name = "NAME")]
    queue: Vec<String>,
    /// Only tags that match this pattern; '**' matches all
    #[arg(long, value_name = "PATTERN")]
    tag: Option<String>,
}

impl Choice {
    fn selection(&self) -> Selection {
        Selection { tag: self.tag.clone(), ..Selection::default() }
    }
}

pub fn run(command: Command, place: &Place, registry: &Registry) -> Result {
    match command {
        Command::Ls { choice, json } => {
            let queues = reading::open_queues(place, &choice.queue)?;
            match choice.tag {
                Some(_) => list_tags(&queues, &choice.selection(), json),
                None => list_queues(&queues, json),
            }
        }
        Command::Cat { choice, .. } => reading::print_records(
            &reading::open_queues(place, &choice.queue)?,
            &choice.selection(),
        ),
        Command::Verify { queue, json } => verify(&reading::open_queues(place, &queue)?, json),
        Command::Purge { choice, dry_run, json } => purge(&choice, dry_run, json, place),
        Command::Import(arguments) => import(arguments, place, registry),
    }
}

fn import(arguments: ImportArguments, place: &Place, registry: &Registry) -> Result {
    let ImportArguments { folder, output, tag, keep, salvage, json } = arguments;
    let import = Import { folder: std::path::absolute(folder)?, output, tag, keep, salvage };
    let imported: Imported = chores::perform(Chore::Import(import), place, registry)?;
    if json {
        say(serde_json::to_string(&imported)?)?;
    } else {
        say(format!("{} records imported from {} chunks", imported.records, imported.chunks))?;
        imported.left.iter().for_each(|left| eprintln!("{:?}: {}", left.path, left.cause));
    }
    match imported.left.len() {
        0 => Ok(()),
        left => Err(format!("{left} chunks are left").into()),
    }
}

fn list_queues(queues: &[Snapshot], json: bool) -> Result {
    let row = |queue: &Snapshot| {
        Ok(json!({
            "queue": queue.name(),
            "records": queue.records(),
            "bytes": queue.bytes(),
            "oldest": queue.oldest()?.and_then(|time| Time::new(time.seconds(), 0).timestamp()),
        }))
    };
    print_rows(&queues.iter().map(row).collect::<io::Result<Vec<_>>>()?, json)
}

/// Records and their bytes before compression, by queue and tag.
type Counts = BTreeMap<(String, String), (usize, usize)>;

fn count(queues: &[Snapshot], selection: &Selection) -> Result<(Counts, Vec<Soundness>)> {
    let mut counts = Counts::new();
    let read = reading::read(queues, selection, true, |queue, parcel| {
        let (records, bytes) =
            counts.entry((queue.to_owned(), (*parcel.batch.tag).to_owned())).or_default();
        (*records, *bytes) = (*records + parcel.batch.len(), *bytes + parcel.batch.size());
        Ok(())
    })?;
    Ok((counts, read))
}

fn list_tags(queues: &[Snapshot], selection: &Selection, json: bool) -> Result {
    let (counts, read) = count(queues, selection)?;
    let row = |((queue, tag), (records, bytes))| json!({ "queue": queue, "records": records, "record_bytes": bytes, "tag": tag });
    print_rows(&counts.into_iter().map(row).collect::<Vec<_>>(), json)?;
    reading::expect_sound(&read)
}

fn verify(queues: &[Snapshot], json: bool) -> Result {
    let read = reading::read(queues, &Selection::default(), true, |_, _| Ok(()))?;
    let row = |(queue, seen): (&Snapshot, &Soundness)| {
        json!({
            "queue": queue.name(),
            "sound_records": seen.sound_records,
            "damaged_records": seen.damaged_records,
            "damaged_frames": seen.damaged_frames,
            "unknown_files": queue.unknown_files(),
        })
    };
    print_rows(&queues.iter().zip(&read).map(row).collect::<Vec<_>>(), json)?;
    reading::expect_sound(&read)?;
    match queues.iter().map(Snapshot::unknown_files).sum() {
        0 => Ok(()),
        files => {
            Err(format!("{files} files are of a format that this logweir does not know").into())
        }
    }
}

fn purge(choice: &Choice, dry_run: bool, json: bool, place: &Place) -> Result {
    if choice.tag.is_none() && choice.queue.is_empty() {
        wrong_usage("say what to purge, with --tag PATTERN or --queue NAME");
    }
    let mut queues = reading::open_queues(place, &choice.queue)?;
    queues.retain(|queue| queue.name() != DEAD_LETTERS || !choice.queue.is_empty());
    if dry_run {
        return list_tags(&queues, &choice.selection(), json);
    }
    // A purge rewrites a queue and holds up its delivery, so one with nothing to lose is spared.
    let (counts, _) = count(&queues, &choice.selection())?;
    let mut names: Vec<_> = counts.into_keys().map(|(queue, _)| queue).collect();
    names.dedup();
    // Records in flight may be parked before the server gets to them.
    let parked: Vec<_> = names.iter().filter_map(|name| parked_queue_after(name)).collect();
    names.extend(parked.into_iter().filter(|_| choice.queue.is_empty()));
    drop(queues);
    print_purged(&chores::purge(names, choice.selection(), place)?, "records", json)
}

pub fn print_purged(purged: &Purged, what: &str, json: bool) -> Result {
    if json {
        say(serde_json::to_string(purged)?)?;
    } else {
        say(format!("{} {what} purged", purged.purged))?;
    }
    Ok(())
}
