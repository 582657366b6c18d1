//! The command line.

mod buffer;
mod chores;
mod daemon;
mod dead_letters;
mod drain;
mod fluentd;
mod itinerary;
mod printing;
mod reading;
mod run;
mod send;
mod signals;
mod sweep;
mod tap;
mod test;
mod throttle;
mod top;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::subscriber::NoSubscriber;

use self::printing::say;
use crate::config::Config;
use crate::event::Tag;
use crate::logging::{self, Level};
use crate::metrics::Metrics;
use crate::server::{Itinerary, Pipeline, Registry, Reloaded, control};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// It is shown with each error too, as for `logweir FILE` and `logweir run`.
const USAGE: &str = "\
logweir [-c FILE] [OPTIONS]    to run the server
       logweir COMMAND [OPTIONS]";

const EXAMPLES: &str = r#"Examples:
  logweir check fluent.conf                      Find what is wrong with a file
  logweir -c fluent.conf                         Run it
  echo '{"log": "hi"}' | logweir send app.test   Send it a record
  logweir -c fluent.conf top                     See what that server is doing"#;

/// A log aggregator: Forward and OTLP in, Lua and tag rewriting, a disk buffer, OpenSearch out.
///
/// Without a command it runs the server. Without a configuration too, it listens on loopback and
/// prints the records that it gets.
#[derive(Parser)]
#[command(name = "logweir", version, args_override_self = true)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
struct Arguments {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    server: run::Arguments,
    /// Log more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Log only warnings and errors; twice, only errors
    #[arg(short, long, global = true, action = ArgAction::Count)]
    quiet: u8,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Which server is meant.
#[derive(Args)]
struct Place {
    /// The configuration: logweir's YAML, or a Fluentd or Fluent Bit file [default: what FLUENTD_CONF or FLUENT_CONF names]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the buffer is kept [default: the configuration's data_dir, or ./data]
    #[arg(long, global = true, value_name = "DIR", env = "LOGWEIR_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Load and compile a configuration, without opening any port or the data directory
    Check {
        /// logweir's YAML, or a Fluentd or Fluent Bit file [default: that of --config]
        file: Option<PathBuf>,
        /// Also print the steps and outputs that records with this tag can meet
        #[arg(long, value_parser = tag)]
        tag: Option<Tag>,
    },
    /// Print a Fluentd or Fluent Bit configuration as logweir's YAML
    Convert {
        /// A fluent.conf, or Fluent Bit's classic or YAML file [default: that of --config]
        file: Option<PathBuf>,
    },
    /// Run a configuration's own tests, without any network
    Test {
        /// Test files, each of which names its configuration
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Send JSON lines from standard input to a Forward input, and wait for the acks
    Send(send::Arguments),
    /// Ask a running server where it listens and what it has queued
    Status,
    /// Watch a running server's loudest streams, and the lag of its outputs
    Top(top::Arguments),
    /// Make a running server read its configuration again, and wait for the outcome
    Reload,
    /// Limit a key's rate on a running server; without a key, list those that are limited
    Throttle(throttle::Arguments),
    /// Show the records that pass a running server, on arrival or at any step
    Tap(tap::Arguments),
    /// See, replay or delete the records that were refused
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// See, check or delete the records in a data directory, or import Fluentd's
    #[command(subcommand)]
    Buffer(buffer::Command),
    /// Deliver what a data directory holds, and exit
    Drain(drain::Arguments),
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
    /// Keep finding the volumes of a StatefulSet's removed replicas, and have Jobs drain them
    Sweep(sweep::Arguments),
    /// Print a script that makes a shell complete commands and flags
    Completions { shell: clap_complete::Shell },
}

impl Place {
    fn load(&self) -> Result<Config> {
        Ok(self.config.as_deref().map_or_else(Config::built_in, Config::load)?)
    }

    fn data_dir(&self, config: &Config) -> PathBuf {
        self.data_dir.clone().or_else(|| config.data_dir.clone()).unwrap_or_else(|| "data".into())
    }

    fn find_data_dir(&self) -> Result<PathBuf> {
        if let Some(data_dir) = &self.data_dir {
            return Ok(data_dir.clone());
        }
        // Remarks on the file are for `check` and the server, not for each look at the buffer.
        let config = tracing::subscriber::with_default(NoSubscriber::new(), || self.load())?;
        let data_dir = self.data_dir(&config);
        if self.config.is_none() && !data_dir.exists() {
            return Err("there is no ./data here; name the server's configuration with -c FILE, \
                or its data directory with --data-dir DIR"
                .into());
        }
        Ok(data_dir)
    }
}

impl Arguments {
    fn log_settings(&self) -> logging::Settings {
        let level = match i16::from(self.quiet) - i16::from(self.verbose) {
            ..0 => Level::Debug,
            0 => Level::Info,
            1 => Level::Warn,
            2.. => Level::Error,
        };
        logging::Settings {
            level: (self.quiet > 0 || self.verbose > 0).then_some(level),
            format: None,
            rotate_age: self.server.log_rotate_age,
            rotate_size: self.server.log_rotate_size,
        }
    }
}

/// Runs the whole program, with its flags and commands, and with the components in `registry`.
/// It starts its own runtime and log, so call it once, from a plain `main`.
pub fn main(registry: &Registry) -> ExitCode {
    let matches = fluentd::accept_flags(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let ignored = fluentd::ignored_flags(&matches).unwrap_or_else(|cause| wrong_usage(&cause));
    if arguments.command.is_some() {
        let own = matches.get_many::<clap::Id>("server").into_iter().flatten();
        let mut flags = own.map(|id| format!("--{}", id.as_str().replace('_', "-")));
        if let Some(flag) = flags.next().or(ignored.first().cloned()) {
            wrong_usage(&format!("{flag} is for running the server"));
        }
    }
    let log = arguments.log_settings();
    let outcome = logging::start(arguments.server.log.as_deref())
        .map_err(Into::into)
        .and_then(|()| carry_out(arguments, &ignored, registry));
    // A reader such as `head` has seen enough.
    let failure = outcome.err().filter(|error| {
        error
            .downcast_ref()
            .is_none_or(|error: &io::Error| error.kind() != io::ErrorKind::BrokenPipe)
    });
    if !logging::is_configured() {
        logging::configure(log);
    }
    logging::finish(failure.as_ref().map(|error| error as _));
    match failure {
        None => ExitCode::SUCCESS,
        Some(error) if error.is::<drain::OnlyUndeliverable>() => {
            crate::sweep::ONLY_DEAD_LETTERS.into()
        }
        Some(_) => ExitCode::FAILURE,
    }
}

fn carry_out(arguments: Arguments, ignored: &[String], registry: &Registry) -> Result {
    let log = arguments.log_settings();
    registry.announce()?;
    let Arguments { mut place, server, command, .. } = arguments;
    place.config =
        place.config.or_else(|| fluentd::usual_file(!ignored.is_empty() || server.dry_run));
    // The server's own settings for the log are in its configuration.
    if command.is_some() || server.dry_run {
        logging::configure(log);
    }
    if !ignored.is_empty() {
        tracing::info!(
            flags = ignored.join(", "),
            "these flags tune Fluentd, and have no effect here"
        );
    }
    // Where this is refused, the listeners take fewer connections.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    match command {
        None if server.dry_run => check(place.config, None, registry),
        None => run::run(&server, &place, log, registry),
        Some(Command::Check { file, tag }) => check(file.or(place.config), tag, registry),
        Some(Command::Convert { file }) => convert(file.or(place.config)),
        Some(Command::Test { files }) => test::run(&files, registry),
        Some(Command::Send(arguments)) => send::send(&arguments),
        Some(Command::Status) => status(&place),
        Some(Command::Top(arguments)) => top::run(&arguments, &place),
        Some(Command::Reload) => reload(&place),
        Some(Command::Throttle(arguments)) => throttle::run(arguments, &place),
        Some(Command::Tap(arguments)) => tap::run(arguments, &place),
        Some(Command::DeadLetters(command)) => dead_letters::run(command, &place, registry),
        Some(Command::Buffer(command)) => buffer::run(command, &place, registry),
        Some(Command::Drain(arguments)) => drain::run(arguments, &place, registry),
        Some(Command::Schema) => Ok(writeln!(io::stdout(), "{:#}", registry.schema())?),
        Some(Command::Sweep(arguments)) => sweep::run(arguments),
        Some(Command::Completions { shell }) => completions(shell),
    }
}

fn wrong_usage(message: &str) -> ! {
    Arguments::command().error(clap::error::ErrorKind::InvalidValue, message).exit()
}

fn tag(text: &str) -> std::result::Result<Tag, String> {
    if text.contains('*') {
        return Err("expected one tag, such as app.shop, and not a pattern".to_owned());
    }
    Tag::new(text).map_err(|error| error.to_string())
}

fn check(file: Option<PathBuf>, tag: Option<Tag>, registry: &Registry) -> Result {
    let file = file.unwrap_or_else(|| wrong_usage("name the file to check: logweir check FILE"));
    let config = Config::load(&file)?;
    let pipeline = Pipeline::compile(&config, registry, &Metrics::default())?;
    pipeline.remarks().try_for_each(|remark| writeln!(io::stdout(), "{remark}"))?;
    writeln!(io::stdout(), "{} is valid", file.display())?;
    if let Some(tag) = tag {
        itinerary::print(&Itinerary::of(&tag, &pipeline, &config))?;
    }
    Ok(())
}

fn convert(file: Option<PathBuf>) -> Result {
    let file =
        file.unwrap_or_else(|| wrong_usage("name the file to convert: logweir convert FILE"));
    Ok(io::stdout().write_all(crate::config::convert(&file)?.as_bytes())?)
}

fn completions(shell: clap_complete::Shell) -> Result {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "logweir", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn status(place: &Place) -> Result {
    say(format!("{:#}", control::ask(&place.find_data_dir()?, &control::Request::Status, drop)?))?;
    Ok(())
}

fn reload(place: &Place) -> Result {
    let answer = control::ask(&place.find_data_dir()?, &control::Request::Reload, drop)?;
    for setting in serde_json::from_value::<Reloaded>(answer)?.need_restart {
        say(format!("{setting} has changed, and keeps its old value until a restart"))?;
    }
    say("reloaded")?;
    Ok(())
}
