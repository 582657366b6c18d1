use std::collections::BTreeMap;

use super::{Place, Result, chores};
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
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, place: &Place, registry: &Registry) -> Result {
    let chore = Chore::Drain { redirects: arguments.redirect, patience: arguments.patience.0 };
    let drained: Drained = chores::perform(chore, place, registry)?;
    let list = |queues: &BTreeMap<String, u64>, why: &str| -> Vec<_> {
        queues.iter().map(|(queue, records)| format!("{records} in {queue}{why}")).collect()
    };
    let unnamed = " (not in the configuration; see --redirect)";
    let mut left = [list(&drained.undelivered, ""), list(&drained.orphaned, unnamed)].concat();
    match (drained.new_dead_letters, drained.dead_letters) {
        (0, 0) => {}
        (0, older) => eprintln!("{older} dead letters from before stay in the data directory"),
        (new, all) => left.push(format!("{all} in dead-letters ({new} of them new)")),
    }
    if arguments.json {
        println!("{}", serde_json::to_string(&drained)?);
    } else if left.is_empty() {
        println!("all queued records are delivered");
    }
    if left.is_empty() {
        Ok(())
    } else {
        Err(format!("records stay in the buffer: {}", left.join(", ")).into())
    }
}
