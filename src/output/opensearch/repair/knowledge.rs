//! What is known about the indices that have refused a field. It is bounded, and it ages, since an
//! index can be rolled over, deleted or given a pipeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use opensearch::http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use super::culprit::Culprit;
use crate::net::http_client::escaped;
use crate::output::Cause;
use crate::output::opensearch::cluster::Cluster;
use crate::output::opensearch::reply::request_failure;

const LIFETIME: Duration = Duration::from_secs(60);
/// How long a new pipeline can go unnoticed.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(2);
const MAX_INDICES: usize = 1000;
const MAX_CULPRITS: usize = 64;

struct Index {
    since: Instant,
    settings_read: Instant,
    /// Or it could not be found out.
    has_pipeline: bool,
    culprits: Arc<[Culprit]>,
}

#[derive(Default)]
pub struct Knowledge(Mutex<HashMap<String, Index>>);

impl Knowledge {
    fn look_up<T>(&self, index: &str, read: impl FnOnce(&mut Index) -> T) -> Option<T> {
        self.0.lock().get_mut(index).filter(|known| known.since.elapsed() < LIFETIME).map(read)
    }

    /// What the index is sure to refuse.
    pub fn culprits(&self, index: &str) -> Option<Arc<[Culprit]>> {
        self.look_up(index, |known| known.culprits.clone()).filter(|culprits| !culprits.is_empty())
    }

    pub fn learn(&self, index: &str, culprit: Culprit) {
        self.look_up(index, |known| {
            if known.culprits.len() < MAX_CULPRITS && !known.culprits.contains(&culprit) {
                known.culprits = known.culprits.iter().cloned().chain([culprit]).collect();
            }
        });
    }

    pub async fn has_pipeline(&self, cluster: &Cluster, index: &str) -> Result<bool, Cause> {
        let recent = |known: &mut Index| {
            (known.settings_read.elapsed() < SETTINGS_LIFETIME).then_some(known.has_pipeline)
        };
        if let Some(known) = self.look_up(index, recent).flatten() {
            return Ok(known);
        }
        let settings = get(cluster, index, "_settings/index.*_pipeline?flat_settings=true").await?;
        let names_pipeline =
            |index: &Value| members(&index["settings"]).any(|(_, name)| name != "_none");
        let has_pipeline = settings
            .is_none_or(|settings| members(&settings).any(|(_, index)| names_pipeline(index)));
        let (since, culprits) = self
            .look_up(index, |known| (known.since, known.culprits.clone()))
            .unwrap_or_else(|| (Instant::now(), Arc::default()));
        let mut indices = self.0.lock();
        if indices.len() >= MAX_INDICES {
            indices.clear();
        }
        indices.insert(
            index.to_owned(),
            Index { since, settings_read: Instant::now(), has_pipeline, culprits },
        );
        Ok(has_pipeline)
    }
}

/// The fields that an index has.
#[derive(Default)]
pub struct Mapping {
    /// Objects and sub-fields included, as they count toward the limit.
    pub fields: Arc<HashSet<String>>,
    /// A top-level text field, by preference one that holds messages.
    pub text_field: Option<String>,
}

impl Mapping {
    pub async fn fetch(cluster: &Cluster, index: &str) -> Result<Self, Cause> {
        fn collect(mapping: &Value, prefix: &str, fields: &mut HashSet<String>) {
            for (name, field) in members(&mapping["properties"]).chain(members(&mapping["fields"]))
            {
                collect(field, &format!("{prefix}{name}."), fields);
                fields.insert(format!("{prefix}{name}"));
            }
        }
        let reply = get(cluster, index, "_mapping").await?.unwrap_or_default();
        // Behind an alias or a data stream, the index that takes writes has the last name.
        let Some((_, newest)) = members(&reply).max_by_key(|(name, _)| *name) else {
            return Ok(Self::default());
        };
        let mut fields = HashSet::default();
        collect(&newest["mappings"], "", &mut fields);
        let text_field = members(&newest["mappings"]["properties"])
            .filter(|(_, field)| field["type"] == "text" || field["type"] == "match_only_text")
            .filter(|(name, _)| *name != super::REPAIR_FIELD)
            .min_by_key(|(name, _)| !["message", "log"].contains(&name.as_str()));
        Ok(Self { fields: Arc::new(fields), text_field: text_field.map(|(name, _)| name.clone()) })
    }
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// `None` if the cluster will not say.
async fn get(cluster: &Cluster, index: &str, what: &str) -> Result<Option<Value>, Cause> {
    let path = format!("/{}/{what}", escaped(index));
    let reply = cluster.send(Method::Get, &path, &[], None).await?;
    match reply.status.as_u16() {
        200 => Ok(serde_json::from_slice(&reply.body).ok()),
        429 | 500.. => Err(request_failure(&reply)),
        _ => Ok(None),
    }
}
