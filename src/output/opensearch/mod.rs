//! Ships records to OpenSearch or Elasticsearch with `_bulk`.
//!
//! A document is sent with `create` and its record's id. A repeat then gets 409, which counts as
//! delivered, so any request can safely be sent again. `action` says what differs for ids that
//! records bring themselves.

mod access;
mod action;
mod aws;
mod bulk;
mod cluster;
mod names;
mod repair;
mod reply;
mod setup;
mod sink;
mod site;
mod target;
mod time_from;
mod urls;

use std::sync::Arc;

use serde::Deserialize;

use self::action::{Action, Actions, UpdateSettings};
use self::repair::Repair;
use self::setup::{Setup, TemplateSettings};
use self::sink::Requests;
use self::site::{RequestCompression, Sites};
use self::target::{IndexTime, Kind, Slot, Targets};
use self::time_from::TimeFrom;
use super::{DocumentShape, Output, OutputContext, Pacing, Partitions, Sink, TimeFormat};
use crate::event::{Batch, FieldPath, Zone};
use crate::net::ClientTls;
use crate::settings::{Pairs, Period, Result, Secret, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    urls: Vec<Spanned<Secret>>,
    cloud_id: Option<Spanned<String>>,
    username: Option<Secret>,
    password: Option<Secret>,
    /// Both in one, with a colon between them.
    basic_auth: Option<Spanned<Secret>>,
    api_key: Option<Spanned<Secret>>,
    aws: Option<Spanned<aws::Settings>>,
    headers: Option<Pairs<Spanned<String>, Secret>>,
    tls: Option<Spanned<ClientTls>>,
    timeout: Option<Period>,
    #[serde(default)]
    compression: RequestCompression,
    /// For access rules that go by the path.
    #[serde(default)]
    index_in_url: bool,

    index: Option<Spanned<String>>,
    data_stream: Option<Spanned<String>>,
    index_field: Option<FieldPath>,
    /// The zone of the dates in index names.
    time_zone: Option<Spanned<String>>,
    #[serde(default)]
    index_time: IndexTime,
    /// Names are dated by the start of the slice that the time lies in.
    time_slice: Option<Period>,
    pipeline: Option<Spanned<String>>,
    #[serde(default)]
    templates: Vec<Spanned<TemplateSettings>>,
    /// For servers that demand a `_type`.
    legacy_type: Option<String>,

    id_field: Option<FieldPath>,
    #[serde(default)]
    numeric_ids: bool,
    #[serde(default)]
    require_id: bool,
    routing_field: Option<FieldPath>,
    action: Option<Spanned<Action>>,
    update: Option<Spanned<UpdateSettings>>,

    time_key: Option<Spanned<String>>,
    #[serde(default)]
    time_format: TimeFormat,
    time_key_zone: Option<Spanned<Zone>>,
    time_from: Option<TimeFrom>,
    tag_key: Option<String>,
    #[serde(default)]
    tag_overwrites: bool,
    metadata_key: Option<String>,
    otel: Option<bool>,
    #[serde(default)]
    remove: Vec<FieldPath>,

    repair: Option<bool>,
    repair_despite_pipeline: Option<Spanned<bool>>,
}

/// What all workers of one output share.
struct Shared {
    sites: Sites,
    targets: Targets,
    setup: Setup,
    actions: Actions,
    /// One that depends on the record. A fixed one is named in the URL.
    pipeline: Option<Slot>,
    shape: DocumentShape,
    tag_overwrites: bool,
    remove: Vec<FieldPath>,
    repair: Option<Repair>,
}

pub struct OpenSearch(Arc<Shared>);

pub fn build(settings: Settings, context: &OutputContext<'_>) -> Result<OpenSearch> {
    let shape = shape(&settings)?;
    let mut targets = Targets::new(&settings, context)?;
    let (pipeline, fixed_pipeline) = match &settings.pipeline {
        Some(name) if name.value.contains("${") => (Some(targets.slot(name, Kind::Text)?), None),
        name => (None, name.as_ref().map(|name| name.value.as_str())),
    };
    let repair = match (settings.repair, &settings.repair_despite_pipeline) {
        (Some(false), Some(despite)) => {
            return Err(despite.span.error("this has no effect with `repair: false`"));
        }
        (Some(false), None) => None,
        (_, despite) => {
            let despite = despite.as_ref().is_some_and(|despite| despite.value);
            (despite || settings.pipeline.is_none())
                .then(|| Repair::new(context, despite, &shape.time_key))
        }
    };
    Ok(OpenSearch(Arc::new(Shared {
        sites: Sites::new(&settings, fixed_pipeline, &mut targets, context)?,
        setup: Setup::new(&settings, &mut targets)?,
        actions: Actions::new(&settings)?,
        targets,
        pipeline,
        shape,
        tag_overwrites: settings.tag_overwrites,
        remove: settings.remove,
        repair,
    })))
}

fn shape(settings: &Settings) -> Result<DocumentShape> {
    if let (Some(key), Some(_)) = (&settings.time_key, &settings.data_stream) {
        return Err(key
            .span
            .error("a data stream has its time in @timestamp; leave `time_key` out"));
    }
    let mut time_format = settings.time_format.clone();
    match (&settings.time_key_zone, &mut time_format) {
        (Some(zone), TimeFormat::Pattern(printer)) => printer.set_zone(&zone.value.rules()),
        (None, _) | (_, TimeFormat::None) => {}
        (Some(zone), _) => {
            return Err(zone.span.error("this needs a `time_format` such as %FT%T.%N%:z"));
        }
    }
    let time_key = settings.time_key.as_ref().map_or(DocumentShape::TIME_KEY, |key| &key.value);
    Ok(DocumentShape {
        time_key: time_key.to_owned(),
        tag_key: settings.tag_key.clone(),
        metadata_key: settings.metadata_key.clone(),
        time_format,
        with_otel: settings.otel.unwrap_or(true),
    })
}

impl Output for OpenSearch {
    fn pacing(&self) -> Pacing {
        let workers = if self.0.actions.changes_documents() { 1 } else { 4 };
        Pacing { workers, ..Pacing::default() }
    }

    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        self.0.targets.assign(batch, keys);
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(Requests::new(self.0.clone(), runtime.clone())))
    }
}
