//! The real control plane. Tests share it, and each has a namespace of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::environment::service;
use super::process::run;
use super::server::repository;
use super::wait::wait_until;

pub struct Kubernetes {
    /// It enforces the `restricted` level of Pod Security, and is removed after the test.
    pub namespace: String,
    bin: PathBuf,
    administrator: String,
    folder: TempDir,
}

impl Kubernetes {
    pub fn find() -> Option<Self> {
        let cluster = Self {
            namespace: format!("test-{:012x}", fastrand::u64(..1 << 48)),
            bin: service("KUBERNETES_BIN")?.into(),
            administrator: service("TEST_KUBECONFIG")?,
            folder: TempDir::new().unwrap(),
        };
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let metadata = json!({ "name": cluster.namespace, "labels": labels });
        cluster.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
        // Without it no pod is admitted.
        wait_until("the default service account", || !cluster.list("serviceaccounts").is_empty());
        Some(cluster)
    }

    /// `kubectl` or `helm`, as the administrator and in the namespace.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin.join(program));
        command.env("HOME", self.folder.path());
        command.args(["--kubeconfig", &self.administrator, "--namespace", &self.namespace]);
        command
    }

    #[track_caller]
    pub fn kubectl(&self, words: &[&str]) -> String {
        run(self.command("kubectl").args(words), "").expect_success()
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let words = ["apply", "--server-side", "--filename", "-"];
        run(self.command("kubectl").args(words), &object.to_string()).expect_success();
    }

    /// `object` is `KIND/NAME`, and so it is below.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", object, "--output", "json"])).unwrap()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        std::mem::take(self.get(kind)["items"].as_array_mut().unwrap())
    }

    /// Stands in for a kubelet, or for a controller that does not run here.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: Value) {
        let change = json!({ "status": status }).to_string();
        self.kubectl(&["patch", object, "--subresource=status", "--type=merge", "-p", &change]);
    }

    /// With a line break after it, since only whole lines of output are read.
    pub fn token_for(&self, account: &str) -> String {
        self.kubectl(&["create", "token", account, r#"-o=jsonpath={.status.token}{"\n"}"#])
    }

    /// Creates the chart's service account with one of the `rbac` values on, and gives its manifests.
    pub fn create_account(&self, right: &str) -> String {
        let mut helm = self.command("helm");
        helm.args(["template", "logweir"]).arg(repository().join("charts/logweir"));
        helm.args(["--set", &format!("rbac.{right}=true")]);
        helm.args(["--set", "image.repository=logweir,opensearch.url=http://127.0.0.1:1"]);
        helm.args(["--show-only", "templates/serviceaccount.yaml"]);
        let rights = run(&mut helm, "").expect_success();
        run(self.command("kubectl").args(["create", "-f", "-"]), &rights).expect_success();
        rights
    }

    /// A kubeconfig with only the rights of this service account.
    pub fn kubeconfig_for(&self, account: &str) -> PathBuf {
        let token = self.token_for(account);
        let view = self.kubectl(&["config", "view", "--flatten", "--output", "json"]);
        let mut config: Value = serde_json::from_str(&view).unwrap();
        config["users"][0]["user"] = json!({ "token": token.trim() });
        config["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        let path = self.folder().join(format!("{account}.kubeconfig"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        let words = ["delete", "namespace", &self.namespace, "--wait=false"];
        run(self.command("kubectl").args(words), "");
    }
}
