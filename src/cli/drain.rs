use std::collections::BTreeMap;
use std::path::Path;

use super::printing::say;
use super::{Place, Result, chores};
use crate::buffer::DAMAGED;
use crate::server::{Chore, Drained, Redirect, Registry};
use crate::settings::Period;

#[derive(clap::Args)]
pub struct Arguments {
    /// Give up after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    patience: Period,
    /// Deliver the records of an output that is no longer configured through another
    #[arg(long, value_name = "OLD=NEW")]
    redirect: Vec<Redirect>,
    /// Exit 3 if dead letters or damaged frames, old or new, are all that stays; take a blank volume for an empty one
    #[arg(long)]
    expect_empty: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "all queued records are delivered, and {letters} dead letters and {damaged} files in damaged/ stay"
)]
pub struct OnlyUndeliverable {
    letters: u64,
    damaged: usize,
}

pub fn run(arguments: Arguments, place: &Place, registry: &Registry) -> Result {
    let chore = Chore::Drain { redirects: arguments.redirect, patience: arguments.patience.0 };
    let must_empty = arguments.expect_empty.then(|| place.find_data_dir()).transpose()?;
    let drained = if must_empty.as_deref().is_some_and(is_on_blank_volume) {
        Drained::default()
    } else {
        chores::perform(chore, place, registry)?
    };
    let list = |queues: &BTreeMap<String, u64>, why: &str| -> Vec<_> {
        queues.iter().map(|(queue, records)| format!("{records} in {queue}{why}")).collect()
    };
    let unnamed = " (not in the configuration; see --redirect)";
    let mut left = [list(&drained.undelivered, ""), list(&drained.orphaned, unnamed)].concat();
    if arguments.json {
        say(serde_json::to_string(&drained)?)?;
    }
    if let Some(data_dir) = must_empty.filter(|_| left.is_empty()) {
        // Nothing scrapes a drain, so its outcome is the only sign of damage that it has met.
        let damaged = data_dir.join(DAMAGED).read_dir().map_or(0, Iterator::count);
        if drained.dead_letters > 0 || damaged > 0 {
            return Err(OnlyUndeliverable { letters: drained.dead_letters, damaged }.into());
        }
    }
    match (drained.new_dead_letters, drained.dead_letters) {
        (0, 0) => {}
        (0, older) => eprintln!("{older} dead letters from before stay in the data directory"),
        (new, all) => left.push(format!("{all} in dead-letters ({new} of them new)")),
    }
    if !left.is_empty() {
        return Err(format!("records stay in the buffer: {}", left.join(", ")).into());
    }
    if !arguments.json {
        say("all queued records are delivered")?;
    }
    Ok(())
}

/// That of a replica that never started. Anything else on it may be records under another path.
fn is_on_blank_volume(data_dir: &Path) -> bool {
    let Some(Ok(mut entries)) = data_dir.parent().map(Path::read_dir) else { return false };
    entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"))
}
