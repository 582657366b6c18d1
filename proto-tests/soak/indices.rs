//! The run's indices, and the ways to make one refuse records.

use serde_json::{Value, json};

use super::records::NAMESPACES;
use crate::support::opensearch::OpenSearch;

pub fn name(cluster: &OpenSearch, namespace: &str) -> String {
    format!("{}-{namespace}", cluster.name)
}

/// Only an index that exists can be blocked.
pub fn create(cluster: &OpenSearch) {
    // Analysing text would spend the run's time in OpenSearch.
    let keywords = json!({ "match_mapping_type": "string", "mapping": { "type": "keyword" } });
    let index = json!({
        "settings": { "number_of_replicas": 0 },
        "mappings": { "dynamic_templates": [{ "strings": keywords }] },
    });
    for namespace in NAMESPACES {
        cluster.call("PUT", &name(cluster, namespace), index.clone());
    }
}

/// Of the index of this namespace.
#[derive(Clone, Copy)]
pub enum Block {
    Writes(&'static str),
    Closed(&'static str),
}

impl Block {
    pub fn set(self, cluster: &OpenSearch, in_force: bool) {
        let (Self::Writes(namespace) | Self::Closed(namespace)) = self;
        let (method, action, body) = match self {
            Self::Writes(_) => ("PUT", "_settings", json!({ "index.blocks.write": in_force })),
            Self::Closed(_) => ("POST", if in_force { "_close" } else { "_open" }, Value::Null),
        };
        let reply = cluster.call(method, &format!("{}/{action}", name(cluster, namespace)), body);
        assert_eq!(reply["acknowledged"], true, "{action}: {reply}");
    }
}
