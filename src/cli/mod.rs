//! The command line.

mod buffer;
mod chores;
mod dead_letters;
mod drain;
mod reading;
mod run;
mod send;
mod signals;
mod test;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;
use crate::metrics::Metrics;
use crate::net::Address;
use crate::server::{Pipeline, Registry, Reloaded, control};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A log aggregator: Forward and OTLP in, Lua and tag rewriting, a disk buffer, OpenSearch out.
///
/// Without a command it runs the server. Without a configuration too, it listens on loopback and
/// prints the records that it gets.
#[derive(Parser)]
#[command(name = "logweir", version)]
struct Arguments {
    #[command(flatten)]
    place: Place,
    /// Serve /metrics, /healthz and /readyz here, whatever the configuration says
    #[arg(long, value_name = "ADDRESS")]
    http: Option<Address>,
    /// Log more
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Which server is meant.
#[derive(Args)]
struct Place {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the buffer is kept [default: the configuration's data_dir, or ./data]
    #[arg(long, global = true, value_name = "DIR", env = "LOGWEIR_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Load and compile a configuration, without opening any port or the data directory
    Check { file: Option<PathBuf> },
    /// Print a Fluent Bit configuration as logweir's YAML
    Convert { file: PathBuf },
    /// Run a configuration's own tests, without any network
    Test {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Send JSON lines from standard input to a Forward input, and wait for the acks
    Send(send::Arguments),
    /// Ask a running server where it listens and what it has queued
    Status,
    /// Make a running server read its configuration again, and wait for the outcome
    Reload,
    /// See, replay or delete the records that were refused
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// See, check or delete the records in a data directory
    #[command(subcommand)]
    Buffer(buffer::Command),
    /// Deliver what a data directory holds, and exit
    Drain(drain::Arguments),
}

impl Place {
    fn load(&self) -> Result<Config> {
        Ok(self.config.as_deref().map_or_else(Config::built_in, Config::load)?)
    }

    fn data_dir(&self, config: &Config) -> PathBuf {
        self.data_dir.clone().or_else(|| config.data_dir.clone()).unwrap_or_else(|| "data".into())
    }

    fn find_data_dir(&self) -> Result<PathBuf> {
        Ok(self.data_dir(&self.load()?))
    }
}

/// Runs the program with the components in `registry`.
pub fn main(registry: &Registry) -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    start_logging(level);
    // Where this is refused, the listeners take fewer connections.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let place = arguments.place;
    let outcome = match arguments.command {
        None => run::run(&place, arguments.http, registry),
        Some(_) if arguments.http.is_some() => wrong_usage("--http is for running the server"),
        Some(Command::Check { file }) => check(file.or(place.config), registry),
        Some(Command::Convert { file }) => convert(&file),
        Some(Command::Test { files }) => test::run(&files, registry),
        Some(Command::Send(arguments)) => send::send(&arguments),
        Some(Command::Status) => status(&place),
        Some(Command::Reload) => reload(&place),
        Some(Command::DeadLetters(command)) => dead_letters::run(command, &place, registry),
        Some(Command::Buffer(command)) => buffer::run(command, &place, registry),
        Some(Command::Drain(arguments)) => drain::run(arguments, &place, registry),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn wrong_usage(message: &str) -> ! {
    Arguments::command().error(clap::error::ErrorKind::InvalidValue, message).exit()
}

/// Libraries stay silent: their messages are not written with secrets and records in mind.
fn start_logging(level: tracing::Level) {
    use tracing_subscriber::prelude::*;
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal());
    let own =
        tracing_subscriber::filter::Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(format).with(own).init();
}

fn check(file: Option<PathBuf>, registry: &Registry) -> Result {
    let file = file.unwrap_or_else(|| wrong_usage("name the file to check: logweir check FILE"));
    let pipeline = Pipeline::compile(&Config::load(&file)?, registry, &Metrics::default())?;
    pipeline.remarks().try_for_each(|remark| writeln!(io::stdout(), "{remark}"))?;
    println!("{} is valid", file.display());
    Ok(())
}

fn convert(file: &Path) -> Result {
    Ok(io::stdout().write_all(crate::config::convert(file)?.as_bytes())?)
}

fn status(place: &Place) -> Result {
    println!("{:#}", control::ask(&place.find_data_dir()?, &control::Request::Status, drop)?);
    Ok(())
}

fn reload(place: &Place) -> Result {
    let answer = control::ask(&place.find_data_dir()?, &control::Request::Reload, drop)?;
    for setting in serde_json::from_value::<Reloaded>(answer)?.need_restart {
        println!("{setting} has changed, and keeps its old value until a restart");
    }
    println!("reloaded");
    Ok(())
}
