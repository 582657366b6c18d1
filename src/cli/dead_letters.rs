//! Looking reads the files, whether or not a server runs. Changing goes through the server that has
//! the directory, or through one that is started for the purpose and listens nowhere.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::{Place, Result, run};
use crate::buffer::fs::Disk;
use crate::buffer::{DeadLetter, read_dead_letters};
use crate::codec::json::{self, Encoder, TimeWriter};
use crate::event::Batch;
use crate::intake::{Selection, Sifted, Treatment};
use crate::metrics::Metrics;
use crate::server::control::{self, Request};
use crate::server::{Pipeline, Registry, Server};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count the dead letters by where and why they were refused
    Ls(Arguments),
    /// Print each dead letter with its reason, as JSON lines
    Show(Selection),
    /// Send dead letters on from the step or output that refused them
    Replay {
        #[command(flatten)]
        arguments: Arguments,
        /// Where the letters of steps resume; needed once their route has changed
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
    let data_dir = place.find_data_dir()?;
    match command {
        Command::Ls(arguments) | Command::Purge { arguments, dry_run: true } => {
            list(&data_dir, &arguments)
        }
        Command::Show(selection) => show(&data_dir, &selection),
        Command::Replay { arguments, step } => {
            treat(place, registry, arguments, Treatment::Replay { step })
        }
        Command::Purge { arguments, .. } => treat(place, registry, arguments, Treatment::Purge),
    }
}

fn read(
    data_dir: &Path,
    selection: &Selection,
    mut visit: impl FnMut(&DeadLetter, &Batch) -> io::Result<()>,
) -> Result {
    let selects = selection.compile()?;
    let selected = |letter: &DeadLetter, batch: &Batch| {
        if selects(letter, batch) { visit(letter, batch) } else { Ok(()) }
    };
    match read_dead_letters(Arc::new(Disk), data_dir, selected) {
        Ok(0) => Ok(()),
        Ok(damaged) => {
            Err(format!("{damaged} dead letters are in damaged frames, and are left out").into())
        }
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => {
            Err(format!("cannot read the dead letters in {}: {error}", data_dir.display()).into())
        }
    }
}

fn list(data_dir: &Path, arguments: &Arguments) -> Result {
    let mut counts = BTreeMap::<_, usize>::new();
    let read = read(data_dir, &arguments.selection, |letter, batch| {
        *counts
            .entry([&letter.kind, &letter.at, &letter.reason].map(String::clone))
            .or_default() += batch.len();
        Ok(())
    });
    let mut stdout = io::stdout().lock();
    if !arguments.json && !counts.is_empty() {
        writeln!(stdout, "{:>10}  {:<6}  {:<24}  reason", "records", "kind", "at")?;
    }
    for ([kind, at, reason], records) in counts {
        if arguments.json {
            writeln!(
                stdout,
                "{}",
                json!({ "records": records, "kind": kind, "at": at, "reason": reason })
            )?;
        } else {
            writeln!(stdout, "{records:>10}  {kind:<6}  {at:<24}  {reason}")?;
        }
    }
    read
}

fn treat(place: &Place, registry: &Registry, arguments: Arguments, treatment: Treatment) -> Result {
    let (data_dir, is_purge) = (place.find_data_dir()?, matches!(treatment, Treatment::Purge));
    let progress = |sifted: &Sifted| {
        eprintln!("{} of {} dead letters examined", sifted.examined, sifted.total)
    };
    let sifted = if control::answers(&data_dir) {
        let request = Request::Sift { selection: arguments.selection, treatment };
        let reply = control::ask(&data_dir, &request, |line| {
            serde_json::from_value(line).iter().for_each(progress)
        })?;
        serde_json::from_value(reply)?
    } else {
        let pipeline = match (is_purge, &place.config) {
            (true, _) => Pipeline::empty(),
            (false, Some(_)) => Pipeline::compile(&place.load()?, registry, &Metrics::default())?
                .without_listeners(),
            (false, None) => {
                return Err("no server runs there, so name its configuration with -c FILE".into());
            }
        };
        run::on_existing(pipeline, &data_dir, async |server: &Server| {
            server.sift(&arguments.selection, &treatment, progress).await
        })?
    };
    let Sifted { treated, need_step, cannot_replay, .. } = sifted;
    if arguments.json {
        println!("{}", json!(sifted));
    } else {
        println!("{treated} dead letters {}", if is_purge { "purged" } else { "replayed" });
    }
    if cannot_replay > 0 {
        eprintln!("{cannot_replay} stay: an input refused them, or their output is gone");
    }
    if need_step > 0 {
        return Err(format!("{need_step} stay, because their route has changed; say where they resume with --step NAME").into());
    }
    Ok(())
}

fn show(data_dir: &Path, selection: &Selection) -> Result {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let (mut encoder, mut times, mut line) =
        (Encoder::default(), TimeWriter::default(), Vec::new());
    let shown = read(data_dir, selection, |letter, batch| {
        let mut why = serde_json::to_vec(letter)?;
        // The record's members go into the same object.
        why.pop();
        for record in batch.records() {
            line.clone_from(&why);
            line.extend_from_slice(br#","id":"#);
            json::write_string(&mut line, &record.entry.id.text());
            line.extend_from_slice(br#","tag":"#);
            json::write_string(&mut line, batch.tag.as_bytes());
            for (key, time) in [("time", record.entry.time), ("received", record.received())] {
                write!(line, r#","{key}":"#)?;
                times.write(&mut line, time);
            }
            for (key, map) in [
                ("group", record.group()),
                ("metadata", record.metadata()),
                ("record", Some(record.body())),
            ] {
                if let Some(map) = map {
                    write!(line, r#","{key}":"#)?;
                    encoder.value(&mut line, map);
                }
            }
            line.extend_from_slice(b"}\n");
            json::write_for_terminal(&mut stdout, &line)?;
        }
        Ok(())
    });
    match stdout.flush() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => shown,
    }
}
