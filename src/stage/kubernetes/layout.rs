//! The fields that a record gets: logweir's own, or those of the tool that it stands in for.

use super::annotations::{Choice, named};
use super::object::{Object, Role, Run};
use super::place::Place;
use super::settings::FluentdSettings;
use crate::event::msgpack::{Value, write};

pub const KEY: &str = "kubernetes";

pub struct Layout {
    pub style: Style,
    pub labels: bool,
    pub annotations: Choice,
    pub owners: bool,
    pub namespace_labels: bool,
    pub namespace_annotations: Choice,
}

pub enum Style {
    Own,
    FluentBit { has_pod: bool },
    Fluentd(FluentdSettings),
}

/// All that is known of a record.
pub struct Facts<'a> {
    pub place: Place<'a>,
    pub pod: Option<&'a Object>,
    pub namespace: Option<&'a Object>,
    /// The server is heard, and has no such namespace.
    pub is_orphan: bool,
    /// The namespace was there at the record's time.
    pub follows_namespace: bool,
}

struct Container<'a> {
    name: &'a [u8],
    id: &'a str,
    image: &'a [u8],
    image_id: &'a [u8],
}

impl<'a> Facts<'a> {
    /// The server's part is left out for a container whose role is not among `roles`.
    fn container(&self, roles: &[Role]) -> Container<'a> {
        let Place { container: name, container_id: id, restart, .. } = self.place;
        let told = Container { name: name.as_bytes(), id, image: b"", image_id: b"" };
        let by_id = self.pod.filter(|_| !id.is_empty()).and_then(|pod| pod.container_with_id(id));
        let by_name = || {
            let container = self.pod?.container(name)?;
            let latest = container.latest();
            Some((container, restart.and_then(|it| container.after_restarts(it)).unwrap_or(latest)))
        };
        let found = by_id.or_else(by_name).filter(|(container, _)| roles.contains(&container.role));
        let Some((container, run @ Run { image, image_id, .. })) = found else { return told };
        let is_that_run = restart.is_none_or(|restart| restart == run.restart);
        Container {
            name: if name.is_empty() { &container.name } else { told.name },
            id: if id.is_empty() && is_that_run { &run.id } else { id },
            image,
            image_id,
        }
    }
}

/// A map that leaves out what is empty.
struct Fields<'o> {
    out: &'o mut Vec<u8>,
    map: write::Open,
}

impl Fields<'_> {
    fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut Fields<'_>)) {
        let mut fields = Fields { map: write::Open::begin(out), out };
        fill(&mut fields);
        fields.map.end_map(fields.out);
    }

    fn nested(&mut self, key: &str, fill: impl FnOnce(&mut Fields<'_>)) {
        self.map.key(self.out, key);
        Self::write(self.out, fill);
    }

    fn text(&mut self, key: &str, text: impl AsRef<[u8]>) {
        if !text.as_ref().is_empty() {
            self.map.key(self.out, key);
            write::str(self.out, text);
        }
    }

    fn value(&mut self, key: &str, value: Value<'_>) {
        self.map.key(self.out, key);
        self.out.extend_from_slice(value.encoded());
    }

    /// A map or a list.
    fn whole(&mut self, key: &str, is_wanted: bool, value: Value<'_>) {
        if is_wanted && value.members().len() + value.items().len() > 0 {
            self.value(key, value);
        }
    }

    fn pairs<'a>(&mut self, key: &str, pairs: impl Iterator<Item = (impl AsRef<str>, Value<'a>)>) {
        let mut pairs = pairs.peekable();
        if pairs.peek().is_some() {
            self.nested(key, |map| pairs.for_each(|(name, value)| map.value(name.as_ref(), value)));
        }
    }

    fn kinds_and_names(&mut self, key: &str, owners: Value<'_>) {
        self.map.key(self.out, key);
        write::array(self.out, owners.items().len());
        for owner in owners.items() {
            let members = ["kind", "name"].map(|key| Some((key, owner.get(key.as_bytes())?)));
            Self::write(self.out, |map| {
                members.into_iter().flatten().for_each(|(key, value)| map.value(key, value));
            });
        }
    }

    /// With Fluentd's replacements. It moves each renamed key to the end, unless that name is taken.
    fn renamed<'a>(
        &mut self,
        key: &str,
        pairs: impl Iterator<Item = (&'a str, Value<'a>)>,
        settings: &FluentdSettings,
    ) {
        let changes = [('.', &settings.replace_dots), ('/', &settings.replace_slashes)];
        if changes.iter().all(|(_, new)| new.is_none()) {
            return self.pairs(key, pairs);
        }
        let mut pairs: Vec<_> = pairs.map(|(name, value)| (name.to_owned(), value)).collect();
        for (old, new) in changes.iter().filter_map(|(old, new)| Some((*old, new.as_ref()?))) {
            let changed: Vec<_> = pairs.extract_if(.., |(name, _)| name.contains(old)).collect();
            for (name, value) in changed {
                let name = name.replace(old, new);
                match pairs.iter_mut().find(|(known, _)| *known == name) {
                    Some(known) => known.1 = value,
                    None => pairs.push((name, value)),
                }
            }
        }
        self.pairs(key, pairs.into_iter());
    }
}

impl Layout {
    /// Writes a map with the record's new top-level members.
    pub fn write(&self, facts: &Facts<'_>, out: &mut Vec<u8>) {
        Fields::write(out, |top| match &self.style {
            Style::Own => top.nested(KEY, |map| self.own(facts, map)),
            Style::FluentBit { has_pod } => self.fluent_bit(facts, *has_pod, top),
            Style::Fluentd(settings) => self.fluentd(facts, settings, top),
        });
    }

    fn own(&self, facts: &Facts<'_>, map: &mut Fields<'_>) {
        let container = facts.container(&[Role::Regular, Role::Init, Role::Ephemeral]);
        map.text("namespace_name", facts.place.namespace);
        map.text("pod_name", facts.place.pod);
        map.text("pod_id", facts.pod.map_or(facts.place.pod_id, |pod| &pod.uid));
        map.text("container_name", container.name);
        map.text("container_id", container.id);
        map.text("container_image", container.image);
        map.text("container_image_id", container.image_id);
        if let Some(pod) = facts.pod {
            map.text("host", &pod.host);
            map.text("pod_ip", &*pod.ip);
            map.whole("labels", self.labels, pod.labels());
            map.pairs("annotations", self.annotations.among(pod.annotations()));
            if self.owners && pod.owners().items().len() > 0 {
                map.kinds_and_names("owners", pod.owners());
            }
        }
        if let Some(namespace) = facts.namespace {
            map.text("namespace_id", &*namespace.uid);
            map.whole("namespace_labels", self.namespace_labels, namespace.labels());
            let annotations = self.namespace_annotations.among(namespace.annotations());
            map.pairs("namespace_annotations", annotations);
        }
    }

    fn fluent_bit(&self, facts: &Facts<'_>, has_pod: bool, top: &mut Fields<'_>) {
        let (place, container) = (facts.place, facts.container(&[Role::Regular, Role::Init]));
        let image_id = std::str::from_utf8(container.image_id).ok().filter(|id| id.contains(':'));
        let hash = match place.image_hash {
            "" => super::object::without_scheme(image_id.unwrap_or_default()),
            hash => hash,
        };
        if has_pod {
            top.nested(KEY, |map| {
                map.text("pod_name", place.pod);
                map.text("namespace_name", place.namespace);
                if let Some(pod) = facts.pod {
                    map.text("pod_id", &*pod.uid);
                    map.whole("labels", self.labels, pod.labels());
                    map.pairs("annotations", self.annotations.among(pod.annotations()));
                    map.whole("ownerReferences", self.owners, pod.owners());
                    map.text("host", &pod.host);
                    map.text("pod_ip", &*pod.ip);
                }
                map.text("container_name", container.name);
                map.text("docker_id", container.id);
                map.text("container_hash", hash);
                map.text("container_image", container.image);
            });
        }
        if let Some(namespace) = facts.namespace {
            top.nested("kubernetes_namespace", |map| {
                map.text("name", place.namespace);
                map.whole("labels", self.namespace_labels, namespace.labels());
                map.pairs("annotations", self.namespace_annotations.among(namespace.annotations()));
            });
        }
    }

    fn fluentd(&self, facts: &Facts<'_>, settings: &FluentdSettings, top: &mut Fields<'_>) {
        let roles = if settings.containers == Some(false) { &[][..] } else { &[Role::Regular] };
        let (place, container) = (facts.place, facts.container(roles));
        if !container.id.is_empty() {
            top.nested("docker", |map| map.text("container_id", container.id));
        }
        let orphans = settings.orphans.as_ref().filter(|_| facts.is_orphan && facts.pod.is_none());
        top.nested(KEY, |map| {
            map.text("container_name", container.name);
            map.text("namespace_name", orphans.map_or(place.namespace, |orphans| &orphans.name));
            map.text("pod_name", place.pod);
            map.text("container_image", container.image);
            map.text("container_image_id", container.image_id);
            if let Some(pod) = facts.pod {
                self.fluentd_pod(pod, settings, map);
            } else if let Some(orphans) = orphans {
                map.text("orphaned_namespace", place.namespace);
                map.text("namespace_id", &orphans.id);
            } else if facts.follows_namespace {
                let has_uid = !place.pod_id.is_empty();
                map.text("pod_id", if has_uid { place.pod_id } else { place.container_id });
            }
            if let Some(namespace) = facts.namespace {
                map.text("namespace_id", &*namespace.uid);
                if self.namespace_labels {
                    map.renamed("namespace_labels", named(namespace.labels()), settings);
                }
                let annotations = self.namespace_annotations.among(namespace.annotations());
                map.renamed("namespace_annotations", annotations, settings);
            }
        });
    }

    fn fluentd_pod(&self, pod: &Object, settings: &FluentdSettings, map: &mut Fields<'_>) {
        map.text("pod_id", &*pod.uid);
        map.text("pod_ip", &*pod.ip);
        map.text("host", &pod.host);
        if self.owners {
            map.kinds_and_names("ownerrefs", pod.owners());
        }
        map.renamed("annotations", self.annotations.among(pod.annotations()), settings);
        if self.labels {
            map.renamed("labels", named(pod.labels()), settings);
        }
        map.text("master_url", settings.master_url.as_deref().unwrap_or_default());
    }
}
