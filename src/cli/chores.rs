//! Changes go through the server that has the data directory, or through one that is started for
//! the purpose and listens nowhere.

use serde::de::DeserializeOwned;

use super::{Place, Result, reading, run};
use crate::metrics::Metrics;
use crate::server::control::{self, Request};
use crate::server::{Chore, Pipeline, Progress, Purged, Registry, Selection, Server};

/// For a chore that needs the configuration's routes and outputs.
pub fn perform<T: DeserializeOwned>(chore: Chore, place: &Place, registry: &Registry) -> Result<T> {
    perform_with(chore, place, || {
        if place.config.is_none() {
            return Err("no server runs there, so name its configuration with -c FILE".into());
        }
        Ok(Pipeline::compile(&place.load()?, registry, &Metrics::default())?.without_listeners())
    })
}

pub fn purge(queues: Vec<String>, selection: Selection, place: &Place) -> Result<Purged> {
    perform_with(Chore::Purge { queues, selection }, place, || Ok(Pipeline::empty()))
}

fn perform_with<T: DeserializeOwned>(
    chore: Chore,
    place: &Place,
    pipeline: impl FnOnce() -> Result<Pipeline>,
) -> Result<T> {
    // An import may come before the first start.
    let is_first = matches!(chore, Chore::Import(_)) && place.config.is_some();
    let data_dir =
        if is_first { place.find_data_dir()? } else { reading::existing_data_dir(place)? };
    let answer = if control::answers(&data_dir) {
        control::ask(&data_dir, &Request::Perform { chore }, |line| {
            serde_json::from_value(line).into_iter().for_each(show_progress)
        })?
    } else {
        let pipeline = pipeline()?;
        run::block_on(pipeline.workers(), async {
            let server = Server::start(pipeline, &data_dir).await?;
            let answer = server.desk().perform(chore, show_progress).await;
            server.run(async {}).await.and(answer)
        })?
    };
    Ok(serde_json::from_value(answer)?)
}

pub fn show_progress(Progress { done, total }: Progress) {
    eprintln!("{done} of {total} records");
}
