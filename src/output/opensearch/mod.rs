//! Ships records to OpenSearch with `_bulk`.
//!
//! Every document is sent with `create` and its record's id. A repeat then gets 409, which counts
//! as delivered, so any request can safely be sent again.

mod bulk;
mod cluster;
mod data_stream;
mod index;
mod repair;
mod reply;

use std::sync::Arc;

use serde::Deserialize;

use self::bulk::Bulk;
use self::cluster::Cluster;
use self::data_stream::DataStreams;
use self::index::{IndexNames, IndexTime};
use self::repair::Repair;
use super::{DocumentShape, Output, OutputContext, Pacing, Partitions, Sink, TimeFormat};
use crate::event::{Batch, FieldPath};
use crate::metrics::Counter;
use crate::net::ClientTls;
use crate::settings::{Error, Period, Result, Secret, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    urls: Vec<Spanned<Secret>>,
    index: Option<Spanned<String>>,
    data_stream: Option<Spanned<String>>,
    /// The zone of the dates in index names.
    time_zone: Option<Spanned<String>>,
    #[serde(default)]
    index_time: IndexTime,
    id_field: Option<FieldPath>,
    pipeline: Option<String>,
    #[serde(default)]
    time_format: TimeFormat,
    otel: Option<bool>,
    username: Option<Secret>,
    password: Option<Secret>,
    tls: Option<Spanned<ClientTls>>,
    timeout: Option<Period>,
    #[serde(default)]
    compression: RequestCompression,
    time_key: Option<Spanned<String>>,
    tag_key: Option<String>,
    metadata_key: Option<String>,
    repair: Option<bool>,
    repair_despite_pipeline: Option<Spanned<bool>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RequestCompression {
    #[default]
    None,
    Gzip,
}

/// What all workers of one output share.
struct Shared {
    cluster: Cluster,
    names: IndexNames,
    data_streams: Option<DataStreams>,
    shape: DocumentShape,
    compression: RequestCompression,
    repair: Option<Repair>,
    id_field: Option<FieldPath>,
    pipeline: Option<String>,
    duplicates: Counter,
}

pub struct OpenSearch(Arc<Shared>);

pub fn build(settings: Settings, context: &OutputContext<'_>) -> Result<OpenSearch> {
    let target = match (&settings.index, &settings.data_stream) {
        (Some(name), None) | (None, Some(name)) => name,
        (None, None) => {
            return Err(Error::new(
                "opensearch needs `index`, such as \"logs-%Y.%m.%d\", or `data_stream`",
            ));
        }
        (Some(_), Some(second)) => {
            return Err(second.span.error("give either `index` or `data_stream`"));
        }
    };
    if let (Some(key), Some(_)) = (&settings.time_key, &settings.data_stream) {
        return Err(key
            .span
            .error("a data stream has its time in @timestamp; leave `time_key` out"));
    }
    let repair = match (settings.repair, &settings.repair_despite_pipeline) {
        (Some(false), Some(despite)) => {
            return Err(despite.span.error("this has no effect with `repair: false`"));
        }
        (Some(false), None) => None,
        (_, despite) => Some(Repair::new(
            context.name,
            despite.as_ref().is_some_and(|despite| despite.value),
            context.metrics,
        )),
    };
    let labels = &[("output", context.name)];
    // An id from the record may be another record's too, so its 409 is not sure to be a repeat.
    let duplicates = if settings.id_field.is_some() {
        "logweir_opensearch_id_conflicts_total"
    } else {
        "logweir_opensearch_duplicates_total"
    };
    Ok(OpenSearch(Arc::new(Shared {
        cluster: Cluster::new(&settings)?,
        names: IndexNames::new(target, settings.time_zone.as_ref(), settings.index_time, context)?,
        data_streams: settings.data_stream.is_some().then(DataStreams::default),
        shape: DocumentShape {
            time_key: settings
                .time_key
                .map_or_else(|| DocumentShape::TIME_KEY.to_owned(), |key| key.value),
            tag_key: settings.tag_key,
            metadata_key: settings.metadata_key,
            time_format: settings.time_format,
            with_otel: settings.otel.unwrap_or(true),
        },
        compression: settings.compression,
        repair,
        duplicates: context.metrics.counter(
            duplicates,
            "Records whose id was already in the index.",
            labels,
        ),
        id_field: settings.id_field,
        pipeline: settings.pipeline,
    })))
}

impl Output for OpenSearch {
    fn pacing(&self) -> Pacing {
        Pacing { workers: 4, ..Pacing::default() }
    }

    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        self.0.names.assign(batch, keys);
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(Bulk::new(self.0.clone(), runtime.clone())))
    }
}
