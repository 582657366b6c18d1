//! What a record says about the container that it came from.

use super::object::without_scheme;
use super::settings::SourceSettings;
use crate::event::{FieldPath, FieldReader, Record, Regex};
use crate::settings::{Result, Spanned, TextOr};
use crate::stage::Failure;

/// What is not known is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Place<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub pod_id: &'a str,
    pub container: &'a str,
    pub container_id: &'a str,
    /// Only Fluent Bit's patterns have it.
    pub image_hash: &'a str,
    pub restart: Option<u32>,
    /// `pod` may start with parts of a tag. Pods' names hold dots too, so only the cluster can tell.
    pub is_prefixed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Namespace,
    Pod,
    PodId,
    Container,
    ContainerId,
    ImageHash,
}

impl Part {
    /// Fluent Bit's and Fluentd's names count too.
    fn of_group(name: &str) -> Option<Self> {
        Some(match name {
            "namespace_name" | "namespace" => Self::Namespace,
            "pod_name" => Self::Pod,
            "pod_id" | "pod_uuid" => Self::PodId,
            "container_name" => Self::Container,
            "container_id" | "docker_id" => Self::ContainerId,
            "container_hash" => Self::ImageHash,
            _ => return None,
        })
    }
}

impl<'a> Place<'a> {
    /// The first value of a part counts.
    fn fill(&mut self, part: Part, text: &'a str) {
        let (own, text) = match part {
            Part::Namespace => (&mut self.namespace, text),
            Part::Pod => (&mut self.pod, text),
            Part::PodId => (&mut self.pod_id, text),
            Part::Container => (&mut self.container, text),
            Part::ContainerId => (&mut self.container_id, without_scheme(text)),
            Part::ImageHash => (&mut self.image_hash, text),
        };
        if own.is_empty() {
            *own = text;
        }
    }

    /// Reads a path, or a tag that was made of one, with anything before it.
    pub fn of_file(text: &'a str) -> Option<Self> {
        let stem = text.strip_suffix(".log")?;
        Self::in_containers(stem).or_else(|| Self::in_pods(stem)).filter(|place| {
            [place.namespace, place.pod, place.container].iter().all(|name| !name.is_empty())
        })
    }

    /// `/var/log/containers/POD_NAMESPACE_CONTAINER-ID`
    fn in_containers(stem: &'a str) -> Option<Self> {
        let (names, container_id) = stem.rsplit_once('-')?;
        if container_id.len() != 64 || !container_id.bytes().all(|it| it.is_ascii_alphanumeric()) {
            return None;
        }
        let mut names = names.rsplit('_');
        let (container, namespace, start) = (names.next()?, names.next()?, names.next()?);
        let pod = start.split_once("var.log.containers.").or_else(|| start.rsplit_once('/'));
        let (pod, is_prefixed) = pod.map_or((start, true), |(_, pod)| (pod, false));
        Some(Self { namespace, pod, container, container_id, is_prefixed, ..Self::default() })
    }

    /// `/var/log/pods/NAMESPACE_POD_UID/CONTAINER/RESTARTS`
    fn in_pods(stem: &'a str) -> Option<Self> {
        let mut parts = stem.rsplitn(3, ['.', '/']);
        let (restart, container) = (Some(parts.next()?.parse().ok()?), parts.next()?);
        let mut names = parts.next()?.rsplit('_');
        let (pod_id, pod) = (names.next()?, names.next()?);
        let namespace = names.next()?.rsplit(['.', '/']).next()?;
        Some(Self { namespace, pod, pod_id, container, restart, ..Self::default() })
    }

    /// What the pod's name may be, the longest first.
    pub fn readings(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |place| {
            let (_, pod) = place.pod.split_once('.').filter(|_| place.is_prefixed)?;
            Some(Self { pod, ..*place })
        })
    }
}

pub struct Source {
    text: Option<Text>,
    fields: Vec<(Part, FieldPath)>,
    requires_all: bool,
}

struct Text {
    /// Without one, it is the tag.
    field: Option<FieldPath>,
    prefix: String,
    /// Fluent Bit cuts as many bytes as its prefix has, whatever they are.
    cuts_blindly: bool,
    pattern: Option<(Regex, Vec<(usize, Part)>)>,
}

impl Source {
    pub fn tag() -> Self {
        let text = Text { field: None, prefix: String::new(), cuts_blindly: false, pattern: None };
        Self { text: Some(text), fields: Vec::new(), requires_all: false }
    }

    /// Those that agents write.
    pub fn fields() -> Self {
        let fields = [
            (Part::Namespace, "$.kubernetes.namespace_name"),
            (Part::Pod, "$.kubernetes.pod_name"),
            (Part::PodId, "$.kubernetes.pod_id"),
            (Part::Container, "$.kubernetes.container_name"),
            (Part::ContainerId, "$.kubernetes.container_id"),
            (Part::ContainerId, "$.kubernetes.docker_id"),
            (Part::ContainerId, "$.docker.container_id"),
        ];
        let fields = fields.map(|(part, path)| (part, path.parse().expect("a field path")));
        Self { text: None, fields: fields.into(), requires_all: false }
    }

    pub fn new(written: Spanned<TextOr<SourceSettings>>, is_fluent_bit: bool) -> Result<Self> {
        let settings = match written.value {
            TextOr::Text(name) if name == "tag" => return Ok(Self::tag()),
            TextOr::Text(name) if name == "fields" => return Ok(Self::fields()),
            TextOr::Text(_) => return Err(written.span.error("expected tag, fields or a map")),
            TextOr::Map(settings) => settings,
        };
        let SourceSettings { field, prefix, pattern, namespace, pod, .. } = settings;
        let has_text = field.is_some() || prefix.is_some() || pattern.is_some() || pod.is_none();
        if !has_text && namespace.is_none() {
            return Err(written.span.error("`pod` needs `namespace`"));
        }
        let pattern = pattern.map(|Spanned { value: regex, span }| {
            let groups = regex.group_names().enumerate();
            let parts: Vec<_> =
                groups.filter_map(|(group, name)| Some((group, Part::of_group(name?)?))).collect();
            if namespace.is_none() && parts.iter().all(|(_, part)| *part != Part::Namespace) {
                return Err(span.error("the pattern needs a group named namespace_name"));
            }
            Ok((regex, parts))
        });
        let text = Text {
            field,
            prefix: prefix.unwrap_or_default(),
            cuts_blindly: is_fluent_bit && pattern.is_some(),
            pattern: pattern.transpose()?,
        };
        let fields = [
            (Part::Namespace, namespace),
            (Part::Pod, pod),
            (Part::PodId, settings.pod_id),
            (Part::Container, settings.container),
            (Part::ContainerId, settings.container_id),
        ];
        Ok(Self {
            text: has_text.then_some(text),
            fields: fields.into_iter().filter_map(|(part, path)| Some((part, path?))).collect(),
            requires_all: settings.require_all,
        })
    }

    /// For the records of one batch.
    pub fn reader<'a>(&self) -> SourceReader<'_, 'a> {
        let text = self.text.as_ref().and_then(|text| text.field.as_ref());
        SourceReader {
            source: self,
            text: text.map(FieldPath::reader),
            fields: self.fields.iter().map(|(part, path)| (*part, path.reader())).collect(),
            last: None,
        }
    }
}

impl Text {
    fn read<'a>(&self, whole: &'a str) -> std::result::Result<Option<Place<'a>>, Failure> {
        let text = match whole.strip_prefix(&self.prefix) {
            None if self.cuts_blindly => whole.get(self.prefix.len()..).unwrap_or_default(),
            rest => rest.unwrap_or(whole),
        };
        let Some((regex, parts)) = &self.pattern else {
            let is_uncut = text.len() == whole.len();
            let settled = |it: Place<'a>| Place { is_prefixed: it.is_prefixed && is_uncut, ..it };
            return Ok(Place::of_file(text).map(settled));
        };
        Ok(regex.captures(text).map_err(Failure::regex)?.map(|found| {
            let mut place = Place::default();
            for &(group, part) in parts {
                place.fill(part, found.get(group).unwrap_or_default());
            }
            place
        }))
    }
}

pub struct SourceReader<'s, 'a> {
    source: &'s Source,
    text: Option<FieldReader<'s, 'a>>,
    fields: Vec<(Part, FieldReader<'s, 'a>)>,
    /// The last text, and what it said.
    last: Option<(&'a str, Option<Place<'a>>)>,
}

impl<'a> SourceReader<'_, 'a> {
    pub fn read(&mut self, record: Record<'a>) -> std::result::Result<Option<Place<'a>>, Failure> {
        let text_of = |reader: &mut FieldReader<'_, 'a>| {
            std::str::from_utf8(reader.find(record.body())?.token().bytes()?).ok()
        };
        let mut place = Place::default();
        if let Some(rule) = &self.source.text {
            let text = self.text.as_mut().map_or(Some(&**record.tag()), text_of);
            let Some(text) = text else { return Ok(None) };
            if self.last.is_none_or(|(last, _)| !std::ptr::eq(last, text) && last != text) {
                self.last = Some((text, rule.read(text)?));
            }
            let Some((_, Some(found))) = self.last else { return Ok(None) };
            place = found;
        }
        for (part, reader) in &mut self.fields {
            match text_of(reader) {
                Some(text) => place.fill(*part, text),
                None if self.source.requires_all => return Ok(None),
                None => {}
            }
        }
        let lacks_pod = self.source.text.is_none() && place.pod.is_empty();
        Ok(Some(place).filter(|place| !place.namespace.is_empty() && !lacks_pod))
    }
}
