//! A real Prometheus that scrapes one target.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::json;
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
        let job = json!({ "job_name": "logweir", "static_configs": [{ "targets": [target] }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        let (folder, port) =
            (folder_with(&[("prometheus.yml", &config.to_string())]), ReservedPort::new());
        let process = Process::spawn(
            Command::new(program)
                .current_dir(&folder)
                .args(["--web.listen-address", &port.address()]),
        );
        Self { process, port, _folder: folder }
    }

    /// The values of a query by one label. Empty until Prometheus answers.
    pub fn query_by(&mut self, label: &str, query: &str) -> BTreeMap<String, u64> {
        assert!(!self.process.has_ended(), "Prometheus has ended");
        let response = Client::plain().request(
            "POST",
            &format!("{}/api/v1/query", self.port.url()),
            &[("content-type", "application/x-www-form-urlencoded")],
            format!("query=sum by ({label}) ({query})").as_bytes(),
        );
        let Some(response) = response.ok().filter(|response| response.status == 200) else {
            return BTreeMap::new();
        };
        let answer = response.json();
        let results = answer["data"]["result"].as_array().unwrap().iter();
        results
            .map(|result| {
                let name = result["metric"][label].as_str().unwrap_or_default().to_owned();
                (name, result["value"][1].as_str().unwrap().parse().unwrap())
            })
            .collect()
    }
}
