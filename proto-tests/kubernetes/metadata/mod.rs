//! The stage `kubernetes`.

mod dialects;
mod offline;
mod relay;
mod watching;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::kubernetes::Kubernetes;
use crate::support::process::run;

use crate::support::wait::wait_until;

/// A namespace with the chart's service account and its rights.
struct Site {
    cluster: Kubernetes,
    rights: String,
    kubeconfig: PathBuf,
}

impl Site {
    fn new() -> Option<Self> {
        let cluster = Kubernetes::find()?;
        let rights = cluster.create_account("metadata");
        let kubeconfig = cluster.kubeconfig_for("logweir");
        let site = Self { cluster, rights, kubeconfig };
        site.await_right("logweir");
        Some(site)
    }

    fn await_right(&self, account: &str) {
        let user = format!("--as=system:serviceaccount:{}:{account}", self.cluster.namespace);
        let words = ["auth", "can-i", "watch", "pods", "--all-namespaces", &user];
        wait_until("the right", || {
            run(self.cluster.command("kubectl").args(words), "").code == Some(0)
        });
    }

    /// A running pod with the containers `web` and `setup`. `metadata` has at least its name.
    /// Gives its uid.
    fn add_pod(&self, metadata: Value, container_id: &str) -> String {
        let context = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "runAsNonRoot": true,
            "seccompProfile": { "type": "RuntimeDefault" },
        });
        let container = |name| json!([{ "name": name, "image": name, "securityContext": context }]);
        let spec = json!({ "nodeName": "node-1", "containers": container("web"), "initContainers": container("setup") });
        let object = format!("pod/{}", metadata["name"].as_str().unwrap());
        self.cluster.apply(
            &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        );
        let status = |name: &str, id: &str| {
            json!([{
                "name": name,
                "image": format!("example.org/{name}:1"),
                "imageID": format!("docker-pullable://example.org/{name}@sha256:ab"),
                "containerID": format!("containerd://{id}"),
                "ready": true,
                "restartCount": 0,
                "state": { "running": {} },
            }])
        };
        let status = json!({
            "podIP": "10.0.0.7",
            "podIPs": [{ "ip": "10.0.0.7" }],
            "containerStatuses": status("web", container_id),
            "initContainerStatuses": status("setup", &id('5')),
        });
        self.cluster.set_status(&object, status);
        self.uid(&object)
    }

    fn uid(&self, object: &str) -> String {
        self.cluster.get(object)["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    fn delete_pod(&self, name: &str) {
        self.cluster.kubectl(&["delete", "pod", name, "--force", "--grace-period=0"]);
    }

    fn tag(&self, pod: &str, container: &str, id: &str) -> String {
        format!("kube.var.log.containers.{pod}_{}_{container}-{id}.log", self.cluster.namespace)
    }

    /// The URL, and files with the account's token and the authority.
    fn access(&self) -> (String, PathBuf, PathBuf) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let config: Value =
            serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        let (server, folder) = (&config["clusters"][0]["cluster"], self.cluster.folder());
        let authority =
            BASE64_STANDARD.decode(server["certificate-authority-data"].as_str().unwrap());
        std::fs::write(folder.join("ca.crt"), authority.unwrap()).unwrap();
        std::fs::write(folder.join("token"), config["users"][0]["user"]["token"].as_str().unwrap())
            .unwrap();
        (server["server"].as_str().unwrap().to_owned(), folder.join("token"), folder.join("ca.crt"))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        run(self.cluster.command("kubectl").args(["delete", "-f", "-"]), &self.rights);
    }
}

/// A container's id.
fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}
