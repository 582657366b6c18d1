//! The pods, or the namespaces, of one server. It does no I/O, and times are seconds since 1970.
//!
//! A name can have several lives, as in a StatefulSet. A record gets one of them only on evidence:
//! the pod's uid, a container's id, a name that is never reused, or else a time within that life.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::object::{Object, Pool};
use super::place::Place;
use super::wire::Described;

pub const MAX_DELETED: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Miss {
    Unknown,
    /// The name is known, but the record is not shown to be from that pod.
    OtherPod,
    /// The server has not been heard lately.
    Unavailable,
}

struct Life {
    object: Arc<Object>,
    /// Until when it is known to have existed, if it no longer does.
    ended: Option<i64>,
    /// The last list that had it.
    list: u32,
}

#[derive(Default)]
pub struct Store {
    /// By `namespace/name`, the oldest life first.
    names: HashMap<Arc<str>, SmallVec<[Life; 1]>>,
    /// The names of the ended lives, and when that was noticed, in this order.
    deleted: VecDeque<(Arc<str>, i64)>,
    live: usize,
    list: u32,
    /// Since when changes may have been missed.
    blind_since: Option<i64>,
    pool: Pool,
}

fn key<'k>(namespace: &str, name: &str, buffer: &'k mut String) -> &'k str {
    buffer.clear();
    buffer.extend([namespace, "/", name]);
    buffer
}

impl Store {
    /// One that has yet to hear from its server.
    pub fn blind() -> Self {
        Self { blind_since: Some(i64::MIN), ..Self::default() }
    }

    /// The live and the deleted.
    pub fn counts(&self) -> [usize; 2] {
        [self.live, self.deleted.len()]
    }

    pub fn lose_sight(&mut self, last_heard: i64) {
        self.blind_since.get_or_insert(last_heard);
    }

    pub fn regain_sight(&mut self) {
        self.blind_since = None;
    }

    pub fn put(&mut self, described: &Described, keeps: &impl Fn(&str) -> bool, now: i64) {
        let (metadata, buffer) = (&described.metadata, &mut String::new());
        let name = key(&metadata.namespace, &metadata.name, buffer);
        if self.live_one(name).is_some_and(|life| *life.object.uid != metadata.uid) {
            self.end(name, now);
        }
        let lives = self.names.entry(name.into()).or_default();
        let is_live = lives.last().is_some_and(|life| life.ended.is_none());
        let earlier = if is_live { lives.pop() } else { None };
        self.live += usize::from(earlier.is_none());
        let earlier = earlier.as_ref().map(|life| &*life.object);
        let object = Arc::new(Object::new(described, earlier, keeps, &mut self.pool));
        lives.push(Life { object, ended: None, list: self.list });
    }

    pub fn delete(&mut self, described: &Described, keeps: &impl Fn(&str) -> bool, now: i64) {
        self.put(described, keeps, now);
        let metadata = &described.metadata;
        self.end(key(&metadata.namespace, &metadata.name, &mut String::new()), now);
    }

    pub fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    /// What the list lacked was deleted while nobody watched.
    pub fn end_list(&mut self, now: i64) {
        let is_missing = |life: &Life| life.ended.is_none() && life.list != self.list;
        let missing = self.names.iter().filter(|(_, lives)| lives.last().is_some_and(is_missing));
        for name in missing.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.end(&name, now);
        }
        self.regain_sight();
    }

    fn live_one(&mut self, name: &str) -> Option<&mut Life> {
        self.names.get_mut(name)?.last_mut().filter(|life| life.ended.is_none())
    }

    fn end(&mut self, name: &str, now: i64) {
        let last_seen = self.blind_since.unwrap_or(now);
        let Some(life) = self.live_one(name) else { return };
        life.ended = Some(last_seen);
        self.live -= 1;
        self.deleted.push_back((name.into(), now));
        if self.deleted.len() > MAX_DELETED {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let Some((name, _)) = self.deleted.pop_front() else { return };
        let lives = self.names.get_mut(&name).expect("each deleted life is under its name");
        lives.remove(0);
        if lives.is_empty() {
            self.names.remove(&name);
        }
    }

    pub fn forget_deleted_before(&mut self, time: i64) {
        while self.deleted.front().is_some_and(|(_, noticed)| *noticed < time) {
            self.forget_oldest();
        }
    }

    pub fn free_memory(&mut self) {
        self.pool.forget_unused();
    }

    fn lives(&self, namespace: &str, name: &str, buffer: &mut String) -> Result<&[Life], Miss> {
        let lives = self.names.get(key(namespace, name, buffer));
        lives.map(|lives| &lives[..]).ok_or(self.miss(Miss::Unknown))
    }

    fn miss(&self, usual: Miss) -> Miss {
        if self.blind_since.is_some() { Miss::Unavailable } else { usual }
    }

    /// The newest of that name, with no question asked.
    pub fn named(&self, namespace: &str, name: &str, buffer: &mut String) -> Option<Arc<Object>> {
        Some(self.lives(namespace, name, buffer).ok()?.last()?.object.clone())
    }

    pub fn pod(&self, place: &Place, time: i64, buffer: &mut String) -> Result<Arc<Object>, Miss> {
        let mut lives = self.lives(place.namespace, place.pod, buffer)?.iter().rev();
        let has_container = |life: &&Life| {
            !place.container_id.is_empty()
                && life.object.container_with_id(place.container_id).is_some()
        };
        let life = if place.pod_id.is_empty() {
            // A container logs before the kubelet reports its id, so an unknown id proves nothing.
            lives.clone().find(has_container).or_else(|| {
                let life = lives.find(|life| life.object.has_random_name || life.began_by(time))?;
                (life.object.has_random_name || self.lasted_until(life, time)).then_some(life)
            })
        } else {
            lives.find(|life| life.object.has_id(place.pod_id))
        };
        life.map(|life| life.object.clone()).ok_or(self.miss(Miss::OtherPod))
    }

    fn lasted_until(&self, life: &Life, time: i64) -> bool {
        life.ended.map_or(self.blind_since.is_none_or(|since| time < since), |end| time <= end)
    }

    /// The namespace in which `pod` was made. Without a pod, the one nearest to `time`.
    pub fn namespace(
        &self,
        name: &str,
        pod: Option<&Object>,
        time: i64,
        buffer: &mut String,
    ) -> Result<Arc<Object>, Miss> {
        let (lives, made) = (self.lives("", name, buffer)?, pod.and_then(|pod| pod.created));
        let life = lives.iter().rev().find(|life| life.began_by(made.unwrap_or(time)));
        let life = life.or(lives.first().filter(|_| made.is_none()));
        life.map(|life| life.object.clone()).ok_or(self.miss(Miss::OtherPod))
    }
}

impl Life {
    fn began_by(&self, time: i64) -> bool {
        self.object.created.is_none_or(|created| created <= time)
    }
}
