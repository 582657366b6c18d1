use std::collections::BTreeMap;

use serde_json::json;

use super::printing::{print_rows, say};
use super::{Place, Result, buffer, chores, reading};
use crate::buffer::{DEAD_LETTERS, DeadLetter, Snapshot};
use crate::intake::Replayed;
use crate::server::{Chore, Registry, Selection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count the dead letters by where and why they were refused
    Ls(Arguments),
    /// Print each dead letter with its reason, as JSON lines
    Show(Arguments),
    /// Send dead letters on from the step or output that refused them
    Replay {
        #[command(flatten)]
        arguments: Arguments,
        /// Where the letters of steps resume; needed once the routes have changed
        #[arg(long, value_name = "NAME")]
        step: Option<String>,
    },
    /// Delete dead letters
    Purge {
        #[command(flatten)]
        arguments: Arguments,
        /// Only list what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command, place: &Place, registry: &Registry) -> Result {
    let names = vec![DEAD_LETTERS.to_owned()];
    match command {
        Command::Ls(arguments) | Command::Purge { arguments, dry_run: true } => {
            list(&reading::open_queues(place, &names)?, &arguments)
        }
        Command::Show(Arguments { selection, .. }) => {
            reading::print_records(&reading::open_queues(place, &names)?, &selection)
        }
        Command::Replay { arguments: Arguments { selection, json }, step } => print_replayed(
            chores::perform(Chore::Replay { selection, step }, place, registry)?,
            json,
        ),
        Command::Purge { arguments: Arguments { selection, json }, .. } => {
            buffer::print_purged(&chores::purge(names, selection, place)?, "dead letters", json)
        }
    }
}

fn list(queues: &[Snapshot], arguments: &Arguments) -> Result {
    let mut counts = BTreeMap::<_, usize>::new();
    let read = reading::read(queues, &arguments.selection, true, |_, parcel| {
        let why = DeadLetter::of(parcel).map(|letter| [letter.kind, letter.at, letter.reason]);
        *counts.entry(why.unwrap_or_default()).or_default() += parcel.batch.len();
        Ok(())
    })?;
    if counts.is_empty() && !arguments.json {
        eprintln!("no dead letters found");
    }
    let row = |([kind, at, reason], records): ([String; 3], usize)| json!({ "records": records, "kind": kind, "at": at, "reason": reason });
    print_rows(&counts.into_iter().map(row).collect::<Vec<_>>(), arguments.json)?;
    reading::expect_sound(&read)
}

fn print_replayed(counts: Replayed, json: bool) -> Result {
    let Replayed { replayed, failed_again, need_step, cannot_replay, .. } = counts;
    if json {
        say(json!(counts))?;
    } else {
        say(format!("{replayed} dead letters replayed"))?;
    }
    if cannot_replay > 0 {
        eprintln!("{cannot_replay} stay: an input refused them, or their output is gone");
    }
    if failed_again > 0 && need_step == 0 {
        return Err(
            format!("{failed_again} records have failed again, and are dead letters").into()
        );
    }
    if need_step > 0 {
        return Err(format!("{need_step} stay, because the routes have changed; say where they resume with --step NAME").into());
    }
    Ok(())
}
