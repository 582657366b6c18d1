//! Where one step looks things up: in its files, and in the watches or in what a test gave it.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::object::Object;
use super::place::Place;
use super::store::{Miss, Store};
use super::watch::Subscription;
use super::wire::Described;
use crate::settings::{FilePath, Result};

pub enum Supply {
    Watched(Subscription),
    Given(RwLock<Store>),
}

impl Supply {
    fn store(&self) -> &RwLock<Store> {
        match self {
            Self::Watched(subscription) => subscription.store(),
            Self::Given(store) => store,
        }
    }

    /// Of several objects with one name, the earlier ones count as deleted.
    pub fn given<'a>(objects: impl Iterator<Item = &'a Described>) -> Self {
        let mut store = Store::default();
        objects.for_each(|object| store.put(object, &|_| true, i64::MAX));
        Self::Given(RwLock::new(store))
    }
}

/// What the step has no use for is `None`.
#[derive(Default)]
pub struct Cluster {
    pub pods: Option<Supply>,
    pub namespaces: Option<Supply>,
}

/// `None` for what was not looked for.
pub type Lookup = Option<std::result::Result<Arc<Object>, Miss>>;

impl Cluster {
    /// Settles the name in `place` too.
    pub fn pod(&self, files: &Store, place: &mut Place, time: i64, key: &mut String) -> Lookup {
        let store = self.pods.as_ref().map(|pods| pods.store().read());
        let mut outcome = None;
        for reading in place.readings() {
            *place = Place { is_prefixed: false, ..reading };
            let Some(store) = &store else { continue };
            let preloaded = files.named(reading.namespace, reading.pod, key);
            outcome = Some(preloaded.map_or_else(|| store.pod(&reading, time, key), Ok));
            if matches!(outcome, Some(Ok(_) | Err(Miss::OtherPod))) {
                break;
            }
        }
        outcome
    }

    pub fn namespace(
        &self,
        files: &Store,
        name: &str,
        pod: Option<&Object>,
        time: i64,
        key: &mut String,
    ) -> Lookup {
        let store = self.namespaces.as_ref()?.store().read();
        Some(files.named("", name, key).map_or_else(|| store.namespace(name, pod, time, key), Ok))
    }

    pub async fn listed(&self) {
        for subscription in self.subscriptions() {
            subscription.listed().await;
        }
    }

    pub fn last_page(&self) -> Option<Instant> {
        self.subscriptions().filter_map(Subscription::last_page).max()
    }

    fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.pods.iter().chain(&self.namespaces).filter_map(|supply| match supply {
            Supply::Watched(subscription) => Some(subscription),
            Supply::Given(_) => None,
        })
    }
}

/// Reads a folder of objects, which are named by their files.
pub fn preload(folder: &FilePath) -> Result<Store> {
    let unreadable =
        |error| folder.span.error(format!("cannot read {}: {error}", folder.path.display()));
    let mut store = Store::default();
    for entry in std::fs::read_dir(&folder.path).map_err(unreadable)? {
        let file = FilePath { path: entry.map_err(unreadable)?.path(), span: folder.span.clone() };
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        let pod = name.strip_suffix(".meta").and_then(|names| names.split_once('_'));
        let names = pod.or(name.strip_suffix(".namespace_meta").map(|name| ("", name)));
        let Some((namespace, own_name)) = names else { continue };
        let mut object: Described = serde_json::from_slice(&file.read()?).map_err(|error| {
            file.span.error(format!("{name} is no Kubernetes object, from line {}", error.line()))
        })?;
        (object.metadata.namespace, object.metadata.name) = (namespace.into(), own_name.into());
        store.put(&object, &|_| true, 0);
    }
    Ok(store)
}
