//! Makes sure that a data stream exists before its first document. Without a matching template,
//! OpenSearch would quietly create a plain index of that name.

use opensearch::http::Method;
use serde_json::{Value, json};

use super::{Obstacle, Outcome, ask, is_taken};
use crate::net::http_client::escaped;
use crate::output::Cause;
use crate::output::opensearch::cluster::Cluster;
use crate::output::opensearch::reply::{Fault, request_failure};

pub fn path(name: &str) -> String {
    format!("/_data_stream/{}", escaped(name))
}

pub async fn ensure(cluster: &Cluster, name: &str) -> Outcome {
    let mut fault = create(cluster, &path(name), None).await?;
    // Waiting would not make that index go away.
    if fault.is_some() && is_taken(cluster, name).await? {
        tracing::warn!(
            destination = name,
            advice = "delete or rename it, or choose another name",
            "an index or an alias has the data stream's name, and gets its records"
        );
        return Ok(());
    }
    if fault.as_ref().is_some_and(|fault| fault.mentions("no matching index template")) {
        let template = json!({ "index_patterns": [name], "data_stream": {} });
        let template_path = format!("/_index_template/logweir-{}?create=true", escaped(name));
        // Another worker or replica may have been quicker, so only the second try counts.
        create(cluster, &template_path, Some(&template)).await?;
        fault = create(cluster, &path(name), None).await?;
    }
    fault.map_or(Ok(()), |Fault { kind, .. }| {
        let detail = format!(
            "cannot create the data stream ({kind}); the index template that matches its name may lack `data_stream`"
        );
        Err(Obstacle::Name(Cause::new("no_data_stream", detail)))
    })
}

/// Gives the cluster's objection, if it has one.
async fn create(cluster: &Cluster, path: &str, body: Option<&Value>) -> Outcome<Option<Fault>> {
    let reply = ask(cluster, Method::Put, path, body).await?;
    let fault = Fault::of(&reply);
    match reply.status.as_u16() {
        // A user who may only write relies on what an administrator has set up.
        200..300 | 403 => Ok(None),
        400 if fault.kind == "resource_already_exists_exception" => Ok(None),
        400 | 500 => Ok(Some(fault)),
        _ => Err(Obstacle::Cluster(request_failure(&reply))),
    }
}
