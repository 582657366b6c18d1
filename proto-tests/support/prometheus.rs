//! A real Prometheus that scrapes one target.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::Client;
use super::net::ReservedPort;
use super::process::Process;
use super::server::folder_with;

pub struct Prometheus {
    process: Process,
    port: ReservedPort,
    _folder: TempDir,
}

impl Prometheus {
    pub fn start(program: &str, target: &str) -> Self {
        Self::with_rules(program, target, "groups: []")
    }

    pub fn with_rules(program: &str, target: &str, rules: &str) -> Self {
        let job = json!({ "job_name": "logweir", "static_configs": [{ "targets": [target] }] });
        let config = json!({
            "global": { "scrape_interval": "1s" },
            "scrape_configs": [job],
            "rule_files": ["rules.yml"],
        });
        let folder = folder_with(&[("prometheus.yml", &config.to_string()), ("rules.yml", rules)]);
        let port = ReservedPort::new();
        let process = Process::spawn(
            Command::new(program)
                .current_dir(&folder)
                .args(["--web.listen-address", &port.address()]),
        );
        Self { process, port, _folder: folder }
    }

    /// Empty until Prometheus answers.
    pub fn query(&mut self, query: &str) -> Vec<Value> {
        let form =
            form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        assert!(!self.process.has_ended(), "Prometheus has ended");
        let response = Client::plain().request(
            "POST",
            &format!("{}/api/v1/query", self.port.url()),
            &[("content-type", "application/x-www-form-urlencoded")],
            form.as_bytes(),
        );
        let Some(response) = response.ok().filter(|response| response.status != 503) else {
            return Vec::new();
        };
        assert_eq!(response.status, 200, "{query}: {}", response.text());
        response.json()["data"]["result"].as_array().unwrap().clone()
    }

    /// The values of a query by one label.
    pub fn query_by(&mut self, label: &str, query: &str) -> BTreeMap<String, u64> {
        self.query(&format!("sum by ({label}) ({query})"))
            .iter()
            .map(|result| {
                let name = result["metric"][label].as_str().unwrap_or_default().to_owned();
                (name, result["value"][1].as_str().unwrap().parse().unwrap())
            })
            .collect()
    }
}
