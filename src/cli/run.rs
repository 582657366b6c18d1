use std::io;

use super::{Place, Result, signals};
use crate::config::{Config, Http};
use crate::metrics::Metrics;
use crate::net::Address;
use crate::server::{Pipeline, Registry, Server, Successor};

/// For spooling, name lookups and scrapes.
const BLOCKING_THREADS: usize = 8;

pub fn run(place: &Place, http: Option<Address>, registry: &Registry) -> Result {
    let mut signals = signals::listen()?;
    let read = || -> Result<Config> {
        let mut config = place.load()?;
        config.http = http.clone().map_or(config.http, |address| Http::At(vec![address]));
        Ok(config)
    };
    let config = read()?;
    let pipeline = Pipeline::compile(&config, registry, &Metrics::default())?;
    let data_dir = place.data_dir(&config);
    let successor = |running: &Pipeline| -> Result<Successor> {
        let config = read()?;
        let has_moved = place.data_dir(&config) != data_dir;
        Ok(Successor {
            pipeline: running.successor(&config, registry)?,
            need_restart: has_moved.then(|| "data_dir".to_owned()).into_iter().collect(),
        })
    };
    block_on(pipeline.workers(), async {
        let server = Server::start(pipeline, &data_dir).await?;
        let desk = server.desk().clone();
        let relay = async {
            while let Some(order) = signals.recv().await {
                desk.order(order);
            }
        };
        let mut load = |running: &Pipeline| successor(running).map_err(|error| error.to_string());
        server.run_with(&mut load, relay).await
    })
}

pub fn block_on<T>(workers: usize, work: impl Future<Output = io::Result<T>>) -> Result<T> {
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
