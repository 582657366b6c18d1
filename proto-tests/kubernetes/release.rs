//! charts/logweir, installed.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::kubernetes::Kubernetes;
use crate::support::process::{Finished, run};
use crate::support::records::merged;
use crate::support::server::repository;
use crate::support::wait::wait_for;

pub fn chart() -> PathBuf {
    repository().join("charts/logweir")
}

/// For the built-in configuration, in tests that deliver nothing.
pub fn with_url(values: Value) -> Value {
    merged(json!({ "opensearch": { "url": "https://search.invalid:9200" } }), &values)
}

impl Kubernetes {
    /// `words` are Helm's up to the chart, and `values` need no image.
    pub fn helm(&self, words: &[&str], values: &Value) -> Finished {
        run_with_values(self.command("helm").args(words).arg(chart()), values)
    }

    /// Installs or upgrades the release `logweir`.
    #[track_caller]
    pub fn deploy(&self, values: &Value) {
        self.helm(&["upgrade", "--install", "logweir"], values).expect_success();
    }

    #[track_caller]
    pub fn uninstall(&self) {
        run(self.command("helm").args(["uninstall", "logweir"]), "").expect_success();
    }

    /// Waits until a controller has made it, and the API server has admitted it.
    #[track_caller]
    pub fn admitted(&self, object: &str) -> Value {
        wait_for(object, || {
            let words = ["get", object, "--ignore-not-found", "--output", "json"];
            serde_json::from_str(&self.kubectl(&words)).ok()
        })
    }

    /// No controller for Deployments runs here, so this asks for the pod as one would.
    #[track_caller]
    pub fn pod_of_deployment(&self, name: &str) -> Value {
        let template = self.get(&format!("deployment/{name}"))["spec"]["template"].take();
        let mut pod = merged(template, &json!({ "apiVersion": "v1", "kind": "Pod" }));
        pod["metadata"]["name"] = json!(name);
        self.apply(&pod);
        self.get(&format!("pod/{name}"))
    }

    pub fn add_secret(&self, name: &str, texts: Value) {
        let metadata = json!({ "name": name });
        self.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": texts,
        }));
    }
}

pub fn run_with_values(helm: &mut Command, values: &Value) -> Finished {
    let values = merged(json!({ "image": { "repository": "logweir" } }), values);
    run(helm.args(["--values", "-"]), &values.to_string())
}
