//! Makes sure that a data stream exists before its first document. Without a matching template,
//! OpenSearch would quietly create a plain index of that name.

use foldhash::HashSet;
use opensearch::http::Method;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::cluster::Cluster;
use super::reply::{Fault, request_failure};
use crate::metrics::Throttle;
use crate::output::Cause;

/// Names come from senders, so the memory of them is bounded.
const MAX_KNOWN: usize = 10_000;

#[derive(Default)]
pub struct DataStreams {
    known: Mutex<HashSet<String>>,
    log: Throttle,
}

pub enum Obstacle {
    /// The cluster did not answer, which concerns every name.
    Cluster(Cause),
    Name(Cause),
}

impl DataStreams {
    pub fn is_known(&self, name: &str) -> bool {
        self.known.lock().contains(name)
    }

    pub async fn ensure(&self, cluster: &Cluster, name: &str) -> Result<(), Obstacle> {
        let escaped = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let stream = format!("/_data_stream/{escaped}");
        let mut fault = put(cluster, &stream, None).await?;
        if fault.as_ref().is_some_and(|fault| fault.mentions("no matching index template")) {
            let template = serde_json::json!({ "index_patterns": [name], "data_stream": {} });
            let path = format!("/_index_template/logweir-{escaped}?create=true");
            // Another worker or replica may have been quicker, so only the second try counts.
            put(cluster, &path, Some(template)).await?;
            fault = put(cluster, &stream, None).await?;
        }
        if let Some(fault) = fault {
            if self.log.allows() {
                tracing::warn!(
                    name,
                    kind = fault.kind,
                    "cannot create the data stream; an index, alias or template may be in its way"
                );
            }
            return Err(Obstacle::Name(Cause::new("no_data_stream", fault.describe())));
        }
        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(name.to_owned());
        Ok(())
    }
}

/// Gives the cluster's objection, if it has one.
async fn put(
    cluster: &Cluster,
    path: &str,
    body: Option<serde_json::Value>,
) -> Result<Option<Fault>, Obstacle> {
    let reply = cluster
        .send(Method::Put, path, &[], body.map(|body| body.to_string().into()))
        .await
        .map_err(Obstacle::Cluster)?;
    let fault = Fault::of(&reply);
    match reply.status.as_u16() {
        // A user who may only write relies on what an administrator has set up.
        200..300 | 403 => Ok(None),
        400 if fault.kind == "resource_already_exists_exception" => Ok(None),
        400 | 500 => Ok(Some(fault)),
        _ => Err(Obstacle::Cluster(request_failure(&reply))),
    }
}
