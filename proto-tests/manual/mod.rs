//! The examples and links in every Markdown page, and the files in config/.
//!
//! Nothing is listed here: a new page, block or file is found, and fails if no test can load it.

mod blocks;
mod commands;
mod config_folder;
mod links;
mod pages;
mod scaffold;

use crate::support::process::Finished;

/// What is wrong with one example.
type Verdict = Result<(), String>;

fn require(holds: bool, fault: &str) -> Verdict {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

fn succeeded(finished: Finished) -> Verdict {
    require(finished.code == Some(0), &(finished.stdout + &finished.stderr))
}

/// Reports all faults at once, each with its place.
#[track_caller]
fn assert_all(verdicts: impl IntoIterator<Item = (String, Verdict)>) {
    let verdicts: Vec<_> = verdicts.into_iter().collect();
    assert!(!verdicts.is_empty(), "nothing was found to check");
    let faults: Vec<_> = verdicts
        .into_iter()
        .filter_map(|(place, verdict)| Some(format!("{place}: {}", verdict.err()?)))
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
