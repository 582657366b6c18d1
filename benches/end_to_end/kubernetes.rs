//! Metadata by tag, from a stand-in for the API server. Both programs write the same fields, in
//! place of those that the records come with.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::thread;

use serde_json::{Value, json};

use crate::record::{PODS, Pod};
use crate::workload::{SHIP, Workload, shipped};
use crate::{Result, http};

pub const WORKLOAD: Workload = Workload {
    name: "kubernetes",
    logweir_steps: "
    - modify: { rules: [{ remove: kubernetes }] }
    - kubernetes: { api: { url: 'API_SERVER' }, namespaces: false, fluent_bit: {} }",
    fluent_bit_filters: "
    - { name: record_modifier, match: kube.*, remove_key: kubernetes }
    - { name: kubernetes, match: kube.*, kube_url: 'API_SERVER', kube_token_command: echo none }",
    document: |record, _| {
        let mut document = shipped(record);
        document["kubernetes"] = record.source.kubernetes.clone();
        document["kubernetes"]["docker_id"] = container_id(record.source).into();
        document
    },
    ..SHIP
};

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("loopback has a free port");
    let address = listener.local_addr().expect("it is bound");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(&stream));
        }
    });
    address
});

/// Starts the server, if the configuration asks for it.
pub fn with_server(configuration: String) -> String {
    if !configuration.contains("API_SERVER") {
        return configuration;
    }
    configuration.replace("API_SERVER", &format!("http://{}", *SERVER))
}

fn serve(mut stream: &TcpStream) -> Result<()> {
    let mut reader = BufReader::new(stream);
    while let Some(head) = http::read(&mut reader, &mut Vec::new())? {
        let path = head.first_line.split(' ').nth(1).unwrap_or_default();
        if path.contains("watch=true") {
            // Nothing changes, so this answer never goes on.
            stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            continue;
        }
        let is_meant = |pod: &&Pod| pod.kubernetes["pod_name"].as_str() == path.rsplit('/').next();
        let body = PODS.iter().find(is_meant).map(described).unwrap_or_else(|| {
            let items: Vec<_> = PODS.iter().map(described).collect();
            json!({ "metadata": { "resourceVersion": "1" }, "items": items })
        });
        let body = body.to_string();
        let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(answer.as_bytes())?;
    }
    Ok(())
}

fn container_id(pod: &Pod) -> &str {
    pod.tag.trim_end_matches(".log").rsplit('-').next().unwrap_or_default()
}

fn described(pod: &Pod) -> Value {
    let known = &pod.kubernetes;
    json!({
        "metadata": {
            "name": known["pod_name"],
            "namespace": pod.namespace,
            "uid": known["pod_id"],
            "labels": known["labels"],
        },
        "spec": { "nodeName": known["host"] },
        "status": { "containerStatuses": [{
            "name": known["container_name"],
            "image": known["container_image"],
            "containerID": format!("containerd://{}", container_id(pod)),
        }] },
    })
}
