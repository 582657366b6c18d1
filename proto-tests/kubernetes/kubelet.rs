//! Stands in for a kubelet: lays a pod's volumes out in a folder, and runs the binary with its
//! container's arguments and variables. Only paths and listening addresses are changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

use crate::support::kubernetes::Kubernetes;
use crate::support::process::{Process, run};
use crate::support::server::{ANY_PORT, logweir};
use crate::support::wait::wait_for;

pub struct Container {
    spec: Value,
    root: PathBuf,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

impl Container {
    /// Pods with the same claim get the same folder, and so its data.
    pub fn of(cluster: &Kubernetes, pod: &Value) -> Self {
        let volumes = || items(&pod["spec"]["volumes"]);
        let claim = volumes().find_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        let root = cluster.folder().join(claim.unwrap_or(text(&pod["metadata"]["name"])));
        let mut spec = pod["spec"]["containers"][0].clone();
        for variable in spec["env"].as_array_mut().into_iter().flatten() {
            if variable.pointer("/valueFrom/fieldRef/fieldPath") == Some(&"metadata.name".into()) {
                variable["value"] = pod["metadata"]["name"].clone();
            }
        }
        let container = Self { spec, root };
        for mount in items(&container.spec["volumeMounts"]) {
            assert!(mount.get("subPath").is_none(), "{mount} would never be renewed");
            let volume = volumes().find(|volume| volume["name"] == mount["name"]).unwrap();
            let folder = container.path(text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            for (name, content) in files_of(cluster, volume) {
                fs::create_dir_all(folder.join(&name).parent().unwrap()).unwrap();
                // The paths in the sweeper's Job are those of another container.
                let content =
                    if name == "job.json" { content } else { container.localised(&content) };
                fs::write(folder.join(name), content).unwrap();
            }
        }
        container
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.join(inside.trim_start_matches('/'))
    }

    fn localised(&self, text: &str) -> String {
        let paths = Regex::new("/(etc|var/lib)/logweir").unwrap();
        let text = paths.replace_all(text, format!("{}$0", self.root.display()));
        Regex::new(r"0\.0\.0\.0:\d+").unwrap().replace_all(&text, ANY_PORT).into_owned()
    }

    /// As `kubectl exec` would.
    pub fn exec(&self, words: &[&str]) -> Command {
        let mut command = logweir();
        for variable in items(&self.spec["env"]) {
            command.env(text(&variable["name"]), self.localised(text(&variable["value"])));
        }
        command.args(words.iter().map(|word| self.localised(word)));
        command
    }

    pub fn command(&self) -> Command {
        self.exec(&items(&self.spec["args"]).map(text).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn check(&self) {
        run(&mut self.exec(&["check", text(&self.spec["args"][0])]), "").expect_success();
    }

    /// Starts a replica, and gives what `logweir status` says.
    #[track_caller]
    pub fn start(&self) -> (Process, Value) {
        let mut process = Process::spawn(&mut self.command());
        let status = wait_for("the replica to start", || {
            assert!(!process.has_ended(), "the replica has ended");
            serde_json::from_str(&run(&mut self.exec(&["status"]), "").stdout).ok()
        });
        (process, status)
    }
}

fn files_of(cluster: &Kubernetes, volume: &Value) -> BTreeMap<String, String> {
    let (object, plain, encoded) =
        match (volume["secret"]["secretName"].as_str(), volume["configMap"]["name"].as_str()) {
            (Some(name), _) => (format!("secret/{name}"), "stringData", "data"),
            (_, Some(name)) => (format!("configmap/{name}"), "data", "binaryData"),
            _ => return BTreeMap::new(),
        };
    let object = cluster.get(&object);
    let entries = |part: &str| object[part].as_object().into_iter().flatten();
    let decode = |it| String::from_utf8(BASE64_STANDARD.decode(text(it)).unwrap()).unwrap();
    let mut files = BTreeMap::new();
    files.extend(entries(plain).map(|(key, it)| (key.clone(), text(it).to_owned())));
    files.extend(entries(encoded).map(|(key, it)| (key.clone(), decode(it))));
    let Some(items) = volume["configMap"]["items"].as_array() else { return files };
    items.iter().map(|it| (text(&it["path"]).to_owned(), files[text(&it["key"])].clone())).collect()
}
