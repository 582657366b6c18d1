//! Ships records to OpenSearch or Elasticsearch with `_bulk`.
//!
//! A document is sent with `create` and its record's id. A repeat then gets 409, which counts as
//! delivered, so any request can safely be sent again. `action` says what differs for ids that
//! records bring themselves.

mod access;
mod action;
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
mod tls;
mod urls;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use self::action::{Action, Actions, UpdateSettings};
use self::repair::Repair;
use self::setup::{Setup, TemplateSettings};
use self::sink::Requests;
use self::site::{RequestCompression, Sites};
use self::target::{IndexTime, Kind, Slot, Targets};
use self::time_from::TimeFrom;
use self::tls::ClientTls;
use super::{DocumentShape, Output, OutputContext, Pacing, Partitions, Sink, TimeFormat, aws};
use crate::event::{Batch, FieldPath, Zone};
use crate::settings::{Pairs, Period, Result, Secret, Spanned};

/// Indexes records in OpenSearch or Elasticsearch. See [its page](opensearch.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The nodes. Each may have a path, a user and a password.
    #[serde(default)]
    urls: Vec<Spanned<Secret>>,
    /// An Elastic Cloud deployment, in place of `urls`.
    cloud_id: Option<Spanned<String>>,
    /// For basic authentication, in place of any in the URLs.
    username: Option<Secret>,
    /// That user's password.
    password: Option<Secret>,
    /// Both in one, as `USER:PASSWORD`.
    basic_auth: Option<Spanned<Secret>>,
    /// `ID:KEY`, or its Base64.
    api_key: Option<Spanned<Secret>>,
    /// Signs requests for [AWS](opensearch.md#aws).
    aws: Option<Spanned<aws::Settings>>,
    /// Further headers.
    headers: Option<Pairs<Spanned<String>, Secret>>,
    /// For `https` URLs.
    tls: Option<Spanned<ClientTls>>,
    /// For a request. The server is told to wait a second at most for a missing shard.
    /// Default: `60s`.
    timeout: Option<Period>,
    /// For requests.
    #[serde(default)]
    compression: RequestCompression,
    /// Sends each index its own request, to `/INDEX/_bulk`, for access rules that go by the path.
    /// The records of an index that gets 403 are parked.
    #[serde(default)]
    index_in_url: bool,

    /// The name of the index.
    #[schemars(with = "Option<crate::event::Template>")]
    index: Option<Spanned<String>>,
    /// The name of a data stream, in place of `index`.
    #[schemars(with = "Option<crate::event::Template>")]
    data_stream: Option<Spanned<String>>,
    /// A [field](configuration.md#field-paths) whose text is the whole name, where a record has it.
    /// It is left out of the document.
    index_field: Option<FieldPath>,
    /// For the dates in the name: `local`, `+09:00` or `Europe/Berlin`. `as_written` is the offset
    /// in the [field](opensearch.md#times-from-fields) that gave the time, and else
    /// `time_key_zone`. Default: `UTC`.
    time_zone: Option<Spanned<String>>,
    /// The time that dates the name. `plausible` is the record's,
    /// [unless that is far off](opensearch.md#names).
    #[serde(default)]
    index_time: IndexTime,
    /// Dates the name by the start of a slice of this length, such as `6h`.
    time_slice: Option<Period>,
    /// An ingest pipeline. It may have placeholders for the tag and for fields.
    #[schemars(with = "Option<crate::event::Template>")]
    pipeline: Option<Spanned<String>>,
    /// [Index templates](opensearch.md#templates) to install.
    #[serde(default)]
    templates: Vec<Spanned<TemplateSettings>>,
    /// The `_type`, sent only once the server has demanded one, as Elasticsearch 6 does.
    /// Default: `_doc`.
    legacy_type: Option<String>,

    /// A field with the document's id, as text of 1 to 512 bytes.
    id_field: Option<FieldPath>,
    /// The id may also be a number.
    #[serde(default)]
    numeric_ids: bool,
    /// A record without an id is a dead letter. Otherwise it is created under its own.
    #[serde(default)]
    require_id: bool,
    /// A field that picks the shard, with or without an id.
    routing_field: Option<FieldPath>,
    /// Of records with one id, `create` keeps the first and `index` the last. `update` merges each
    /// into an existing document, and `upsert` also creates it. Default: `create`.
    action: Option<Spanned<Action>>,
    /// For the actions `update` and `upsert`.
    update: Option<Spanned<UpdateSettings>>,

    /// The field for the record's time. Default: `@timestamp`.
    time_key: Option<Spanned<String>>,
    /// For `time_key`. Default: RFC 3339 with nine digits.
    #[serde(default)]
    time_format: TimeFormat,
    /// The zone in which a `time_format` such as `%FT%T.%N%:z` is printed. Default: `UTC`.
    time_key_zone: Option<Spanned<Zone>>,
    /// Takes the time [from a field](opensearch.md#times-from-fields).
    time_from: Option<TimeFrom>,
    /// A field for the tag.
    tag_key: Option<String>,
    /// The tag replaces a field named `tag_key`.
    #[serde(default)]
    tag_overwrites: bool,
    /// A field for the entry's metadata.
    metadata_key: Option<String>,
    /// Adds what OTLP says about a record, as [`otel`](outputs.md#documents). Default: `true`.
    otel: Option<bool>,
    /// Fields of the record to leave out, after names, ids and times were read from them.
    #[serde(default)]
    remove: Vec<FieldPath>,

    /// [Repairs](opensearch.md#repair) a record that is refused over a field. Default: `true`.
    repair: Option<bool>,
    /// Repairs even for an index with an ingest pipeline, whose `remove` the repaired text escapes.
    /// Default: `false`.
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
        // A parked update would undo later ones. With one index, waiting holds up no other.
        let keeps_order = self.0.actions.action.is_update() && self.0.targets.is_single();
        Pacing { workers, keeps_order, ..Pacing::default() }
    }

    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        self.0.targets.assign(batch, keys);
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(Requests::new(self.0.clone(), runtime.clone())))
    }
}
