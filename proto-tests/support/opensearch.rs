//! The real OpenSearch. Tests share it, and each keeps to names that hold a word of its own.

use serde_json::{Value, json};

use super::environment::service;
use super::http::{Client, Response};
use super::records::merged;
use super::server::eager_output;

pub struct OpenSearch {
    pub url: String,
    /// Whatever has this in its name is removed after the test.
    pub name: String,
}

impl OpenSearch {
    pub fn find() -> Option<Self> {
        service("OPENSEARCH_URL").map(Self::at)
    }

    pub fn at(url: String) -> Self {
        Self { url, name: format!("logweir-test-{:012x}", fastrand::u64(..1 << 48)) }
    }

    /// An output to this cluster, and to the index `name` unless the settings name a target.
    pub fn output(&self, settings: Value) -> Value {
        let mut defaults = json!({ "urls": [self.url] });
        if settings.get("data_stream").is_none() {
            defaults["index"] = json!(self.name);
        }
        eager_output(merged(defaults, &settings))
    }

    fn try_call(&self, method: &str, path: &str, body: &Value) -> Result<Response, ureq::Error> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (url, headers) =
            (format!("{}/{path}", self.url), [("content-type", "application/json")]);
        Client::plain().request(method, &url, &headers, body.as_bytes())
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let response = self.try_call(method, path, &body).unwrap();
        assert!(matches!(response.status, 200 | 201), "{method} {path}: {}", response.text());
        response.json()
    }

    /// The documents in this test's open indices, which it makes searchable.
    pub fn count(&self) -> u64 {
        self.call("POST", &format!("*{}*/_refresh", self.name), Value::Null);
        self.call("GET", &format!("*{}*/_count", self.name), Value::Null)["count"].as_u64().unwrap()
    }

    pub fn hits(&self) -> Vec<Value> {
        let mut hits = Vec::new();
        self.for_each_hit(|hit| hits.push(hit));
        hits
    }

    /// Holds one page at a time, so it suits any number of documents.
    pub fn for_each_hit(&self, mut visit: impl FnMut(Value)) {
        self.call("POST", &format!("*{}*/_refresh", self.name), Value::Null);
        let search = format!("*{}*/_search?scroll=1m", self.name);
        let mut page = self.call("POST", &search, json!({ "size": 10_000, "sort": ["_doc"] }));
        loop {
            assert_eq!(page["_shards"]["successful"], page["_shards"]["total"], "a partial page");
            let hits = std::mem::take(page["hits"]["hits"].as_array_mut().unwrap());
            if hits.is_empty() {
                return;
            }
            hits.into_iter().for_each(&mut visit);
            let next = json!({ "scroll": "1m", "scroll_id": page["_scroll_id"] });
            page = self.call("POST", "_search/scroll", next);
        }
    }

    pub fn documents(&self) -> Vec<Value> {
        self.hits().iter_mut().map(|hit| hit["_source"].take()).collect()
    }
}

impl Drop for OpenSearch {
    fn drop(&mut self) {
        for kind in ["_data_stream/", "_index_template/", "_template/", ""] {
            let _ = self.try_call("DELETE", &format!("{kind}*{}*", self.name), &Value::Null);
        }
    }
}
