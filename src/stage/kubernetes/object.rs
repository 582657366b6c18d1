//! What is kept of a pod or a namespace. Maps are MessagePack, and whatever the replicas of one
//! workload have in common is stored once.

use std::sync::Arc;

use foldhash::HashSet;

use super::wire::{ContainerStatus, Described, Metadata};
use crate::codec::json;
use crate::event::msgpack::{Value, write};

/// The kubelet names a static pod's files by this hash, and not by the uid of its mirror.
const STATIC_HASH: &str = "kubernetes.io/config.mirror";
/// Of a container that keeps crashing, only so many lives are remembered.
const MAX_RUNS: usize = 8;
/// Docker's tools shorten ids to this.
const SHORT_ID: usize = 12;

pub type Shared = Arc<[u8]>;

#[derive(Default)]
pub struct Pool(HashSet<Shared>);

impl Pool {
    fn share(&mut self, bytes: impl AsRef<[u8]>) -> Shared {
        self.0.get(bytes.as_ref()).cloned().unwrap_or_else(|| {
            let shared = Shared::from(bytes.as_ref());
            self.0.insert(shared.clone());
            shared
        })
    }

    fn share_map<'a>(&mut self, pairs: impl Iterator<Item = (&'a String, &'a String)>) -> Shared {
        let mut bytes = Vec::new();
        let mut map = write::Open::begin(&mut bytes);
        for (key, value) in pairs {
            map.key(&mut bytes, key);
            write::str(&mut bytes, value);
        }
        map.end_map(&mut bytes);
        self.share(bytes)
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|shared| Arc::strong_count(shared) > 1);
    }
}

pub struct Object {
    pub uid: Box<str>,
    pub static_hash: Option<Box<str>>,
    /// In seconds since 1970.
    pub created: Option<i64>,
    /// The server made the name up, so no other pod has had it.
    pub has_random_name: bool,
    pub host: Shared,
    pub ip: Box<str>,
    pub containers: Box<[Container]>,
    labels: Shared,
    annotations: Shared,
    owners: Shared,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Regular,
    Init,
    Ephemeral,
}

pub struct Container {
    pub name: Shared,
    pub role: Role,
    /// The newest first. Never empty.
    runs: Box<[Run]>,
}

/// One life of a container.
#[derive(Clone)]
pub struct Run {
    /// Empty before it has started.
    pub id: Box<str>,
    pub image: Shared,
    pub image_id: Shared,
    pub restart: u32,
}

impl Object {
    /// `earlier` is the same object as it was last seen.
    pub fn new(
        Described { metadata, spec, status }: &Described,
        earlier: Option<&Self>,
        keeps_annotation: &impl Fn(&str) -> bool,
        pool: &mut Pool,
    ) -> Self {
        let lists = [
            (Role::Regular, &status.container_statuses),
            (Role::Init, &status.init_container_statuses),
            (Role::Ephemeral, &status.ephemeral_container_statuses),
        ];
        let all = lists.iter().flat_map(|(role, list)| list.iter().map(|status| (*role, status)));
        let containers = all.map(|(role, status)| {
            let earlier = earlier.and_then(|pod| pod.container(&status.name));
            Container::new(role, status, earlier, pool)
        });
        let containers = containers.collect();
        let annotations = metadata.annotations.iter().filter(|(name, _)| keeps_annotation(name));
        let mut owners = Vec::new();
        json::to_msgpack(&serde_json::json!(metadata.owner_references).to_string(), &mut owners)
            .ok()
            .filter(|()| crate::event::msgpack::nests_within(Value::trusted(&owners), 2))
            .unwrap_or_else(|| owners = vec![EMPTY_LIST]);
        Self {
            uid: metadata.uid.as_str().into(),
            static_hash: metadata.annotations.get(STATIC_HASH).map(|hash| hash.as_str().into()),
            created: metadata.creation_timestamp.map(jiff::Timestamp::as_second),
            has_random_name: has_random_name(metadata),
            host: pool.share(&spec.node_name),
            ip: status.pod_ip.as_str().into(),
            containers,
            labels: pool.share_map(metadata.labels.iter()),
            annotations: pool.share_map(annotations),
            owners: pool.share(owners),
        }
    }

    pub fn labels(&self) -> Value<'_> {
        Value::trusted(&self.labels)
    }

    pub fn annotations(&self) -> Value<'_> {
        Value::trusted(&self.annotations)
    }

    pub fn owners(&self) -> Value<'_> {
        Value::trusted(&self.owners)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| *container.name == *name.as_bytes())
    }

    pub fn has_id(&self, id: &str) -> bool {
        *self.uid == *id || self.static_hash.as_deref() == Some(id)
    }

    pub fn container_with_id(&self, id: &str) -> Option<(&Container, &Run)> {
        let is_it = |run: &&Run| *run.id == *id || id.len() >= SHORT_ID && run.id.starts_with(id);
        self.containers.iter().find_map(|it| Some((it, it.runs.iter().find(is_it)?)))
    }
}

const EMPTY_LIST: u8 = 0x90;

/// A StatefulSet sets `generateName` too, and then names the pod by a number.
fn has_random_name(metadata: &Metadata) -> bool {
    let added = metadata.name.strip_prefix(&metadata.generate_name);
    !metadata.generate_name.is_empty()
        && !added.is_some_and(|added| added.bytes().all(|byte| byte.is_ascii_digit()))
}

/// `containerd://abc` is `abc`.
pub fn without_scheme(id: &str) -> &str {
    id.split_once("://").map_or(id, |(_, rest)| rest)
}

impl Container {
    fn new(role: Role, status: &ContainerStatus, earlier: Option<&Self>, pool: &mut Pool) -> Self {
        let now = Run {
            id: without_scheme(&status.container_id).into(),
            image: pool.share(&status.image),
            image_id: pool.share(&status.image_id),
            restart: status.restart_count,
        };
        // An earlier life may have had another image, which only our own memory tells.
        let remembered = earlier.map_or(&[][..], |earlier| &earlier.runs);
        let last = status.last_state.terminated.iter().map(|last| Run {
            id: without_scheme(&last.container_id).into(),
            restart: now.restart.saturating_sub(1),
            ..now.clone()
        });
        let mut runs = vec![now.clone()];
        for run in remembered.iter().cloned().chain(last) {
            if !run.id.is_empty() && runs.iter().all(|known| known.id != run.id) {
                runs.push(run);
            }
        }
        runs.truncate(MAX_RUNS);
        Self { name: pool.share(&status.name), role, runs: runs.into() }
    }

    pub fn latest(&self) -> &Run {
        &self.runs[0]
    }

    pub fn after_restarts(&self, count: u32) -> Option<&Run> {
        self.runs.iter().find(|run| run.restart == count)
    }
}
