use std::io;
use std::path::PathBuf;

use clap::Args;

use super::daemon::Daemon;
use super::{Place, Result, signals};
use crate::config::{Config, Http};
use crate::logging;
use crate::metrics::Metrics;
use crate::net::{Address, MaxAge};
use crate::server::{Desk, Pipeline, Registry, Server, Successor};
use crate::settings::{Files, Period, Size};

/// For spooling, name lookups and scrapes.
const BLOCKING_THREADS: usize = 8;

/// The flags that only the server has.
#[derive(Args)]
#[group(id = "server")]
pub struct Arguments {
    /// Serve the status page, /metrics, /healthz and /readyz here, whatever the configuration says
    #[arg(long, value_name = "ADDRESS")]
    http: Option<Address>,
    /// End connections within this time, on each forward, otlp and http port that sets no
    /// max_connection_age [default: off]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| MaxAge::try_from(text.to_owned()).map(|_| text.to_owned()))]
    max_connection_age: Option<String>,
    /// The time allowed for stopping, whatever the configuration says [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    shutdown_grace: Option<Period>,
    /// Leave a changed configuration or script until a reload by hand; credentials are still renewed
    #[arg(long)]
    no_watch: bool,
    /// Do what `check` does, and exit
    #[arg(long)]
    pub dry_run: bool,
    /// Log to this file, which SIGUSR1 reopens
    #[arg(short = 'o', long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Rotate that file: daily, weekly, monthly, or by size, keeping this many [default: 5]
    #[arg(long, value_name = "AGE")]
    pub log_rotate_age: Option<logging::Age>,
    /// Rotate that file at this size [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Size::try_from(text.to_owned()))]
    pub log_rotate_size: Option<Size>,
    /// Go to the background once ready, and write the process id to this file
    #[arg(short, long, value_name = "FILE")]
    daemon: Option<PathBuf>,
    /// The permissions that new files do not get, in octal
    #[arg(long, value_name = "MASK", value_parser = |text: &str| u32::from_str_radix(text, 8))]
    umask: Option<u32>,
}

/// `flags` come before the configuration's settings for the log.
pub fn run(
    arguments: &Arguments,
    place: &Place,
    flags: logging::Settings,
    registry: &Registry,
) -> Result {
    if let Some(mask) = arguments.umask {
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(mask));
    }
    let serve = |ready: &mut dyn FnMut() -> _| serve(arguments, place, flags, registry, ready);
    let Some(pid_file) = &arguments.daemon else { return serve(&mut || Ok(())) };
    let Some(mut daemon) = Daemon::detach(pid_file, arguments.log.as_deref())? else {
        return Ok(());
    };
    let outcome = serve(&mut || daemon.announce());
    daemon.end(&outcome);
    outcome
}

fn serve(
    arguments: &Arguments,
    place: &Place,
    flags: logging::Settings,
    registry: &Registry,
    ready: &mut dyn FnMut() -> io::Result<()>,
) -> Result {
    logging::expect_traffic()?;
    let mut signals = signals::listen()?;
    let read = || -> Result<Config> {
        let mut config = place.load()?;
        config.http = arguments.http.clone().map_or(config.http, |address| Http::At(vec![address]));
        config.watch &= !arguments.no_watch;
        config.log = flags.over(config.log);
        config.shutdown_grace = arguments.shutdown_grace.or(config.shutdown_grace);
        arguments.max_connection_age.iter().for_each(|age| config.default_connection_age(age));
        Ok(config)
    };
    let (first, files) = Files::trace_steadily(|| -> Result<_> {
        let config = read()?;
        logging::configure(config.log);
        Ok((Pipeline::compile(&config, registry, &Metrics::default())?, place.data_dir(&config)))
    });
    let (pipeline, data_dir) = first?;
    let successor = |running: &Pipeline| -> Result<Successor> {
        let config = read()?;
        let has_moved = place.data_dir(&config) != data_dir;
        Ok(Successor {
            pipeline: running.successor(&config, registry)?,
            need_restart: has_moved.then(|| "data_dir".to_owned()).into_iter().collect(),
        })
    };
    block_on(pipeline.workers(), async {
        let relay = |desk: Desk| {
            tokio::spawn(async move {
                while let Some(order) = signals.recv().await {
                    desk.order(order);
                }
            });
        };
        let mut server = Server::start_with(pipeline, &data_dir, relay).await?;
        server.watch(files);
        if let Err(error) = ready() {
            return server.run(async {}).await.and(Err(error));
        }
        let mut load = |running: &Pipeline| successor(running).map_err(|error| error.to_string());
        server.run_with(&mut load, std::future::pending()).await
    })
}

pub fn block_on<T>(workers: usize, work: impl Future<Output = io::Result<T>>) -> Result<T> {
    logging::expect_traffic()?;
    // Sockets are the smaller part of the work.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers.div_ceil(2))
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("network")
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // Delivery threads may still be inside a request. Their records are in the buffer, and the
    // process ends around them.
    std::mem::forget(runtime);
    Ok(outcome?)
}
