use std::io;

use tokio::signal::unix::{SignalKind, signal};

use super::{Place, Result};
use crate::config::Http;
use crate::metrics::Metrics;
use crate::net::Address;
use crate::server::{Pipeline, Registry, Server};

/// For spooling, name lookups and scrapes.
const BLOCKING_THREADS: usize = 8;

pub fn run(place: &Place, http: Option<Address>, registry: &Registry) -> Result {
    let mut config = place.load()?;
    config.http = http.map_or(config.http, |address| Http::At(vec![address]));
    let pipeline = Pipeline::compile(&config, registry, &Metrics::default())?;

    block_on(pipeline.workers(), async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        for kind in [SignalKind::hangup(), SignalKind::user_defined1(), SignalKind::user_defined2()]
        {
            // Scripts written for Fluentd send these. Dying of one would lose unacknowledged records.
            let mut signals = signal(kind)?;
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    tracing::warn!(
                        "a signal to reload or flush was ignored; restart logweir to apply a new configuration"
                    );
                }
            });
        }
        let server = Server::start(pipeline, &place.data_dir(&config)).await?;
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        server.run(stop).await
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
