//! What `ship`'s records cost a real OpenSearch, with and without the built-in template.
//!
//! The CPU time is that of all its nodes, so nothing else should use the cluster meanwhile.

use std::net::{SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Sizes;
use crate::program::Subject;
use crate::server::Server;
use crate::shape::Shape;
use crate::traffic::Traffic;
use crate::workload::{SHIP, Workload};
use crate::{Result, report, rig};

/// The first is not counted: it is for the JVM's compiler.
const ROUNDS: usize = 4;
/// OpenSearch keeps its statistics for a second.
const PAUSE: Duration = Duration::from_millis(1100);
const STALL_LIMIT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Cost {
    cpu_millis: u64,
    bytes: u64,
}

pub fn run(logweir: &Subject, sizes: &Sizes) -> Result<()> {
    let url = sizes.opensearch.as_deref().ok_or("it needs OPENSEARCH_URL; see `make services`")?;
    let host = url.strip_prefix("http://").ok_or("OPENSEARCH_URL must be http://HOST:PORT")?;
    let address = host.trim_end_matches('/').to_socket_addrs()?.next().ok_or("no address")?;
    let traffic = Traffic::generate(SHIP.input, Shape::Usual, sizes.documents);
    let mut totals = [Cost::default(), Cost::default()];
    for round in 0..ROUNDS {
        for (total, has_template) in totals.iter_mut().zip([false, true]) {
            let cost = Index::new(address).fill(logweir, &traffic, has_template)?;
            if round > 0 {
                total.cpu_millis += cost.cpu_millis;
                total.bytes += cost.bytes;
            }
        }
    }
    let documents = traffic.records * (ROUNDS as u64 - 1);
    for (cost, name) in totals.iter().zip(["without", "with"]) {
        let rate = documents * 1000 / cost.cpu_millis.max(1);
        report::figure(&format!("{name}, documents per CPU-second"), rate);
        report::figure(&format!("{name}, bytes on disk each"), cost.bytes / documents);
    }
    let [without, with] = totals;
    let gain = without.cpu_millis as f64 / with.cpu_millis as f64;
    report::figure("gain in CPU time", format!("{gain:.2} times"));
    report::figure(
        "gain on disk",
        format!("{:.2} times", without.bytes as f64 / with.bytes as f64),
    );
    Ok(())
}

/// An index and a template of one name, which are removed with the value.
struct Index {
    cluster: SocketAddr,
    name: &'static str,
}

impl Index {
    fn new(cluster: SocketAddr) -> Self {
        Self { cluster, name: format!("logweir-bench-{:016x}", fastrand::u64(..)).leak() }
    }

    fn fill(&self, logweir: &Subject, traffic: &Traffic, has_template: bool) -> Result<Cost> {
        let name = self.name;
        let template = format!(", templates: [{{ name: {name}, built_in: logs }}]").leak();
        let logweir_output = if has_template { &*template } else { "" };
        let workload = Workload { logweir_index: name, logweir_output, ..SHIP };
        let addresses = rig::free_addresses(self.cluster)?;
        let mut server = Server::start(logweir, &workload, addresses)?;
        server.wait_until_ready(|| logweir.program.is_ready(&workload, addresses))?;

        let before = self.cpu_millis()?;
        for frames in &traffic.senders {
            traffic.input.send(addresses.input, frames)?;
        }
        self.wait_for(traffic.records).map_err(|error| format!("{error}{}", server.log_tail()))?;
        server.stop()?;
        self.call("POST", &format!("{name}/_refresh"))?;
        self.call("POST", &format!("{name}/_flush"))?;
        while self.statistic("merges/current")? > 0 {
            thread::sleep(PAUSE);
        }
        let cpu_millis = self.cpu_millis()? - before;

        if self.statistic("docs/count")? != traffic.records {
            return Err("the index does not hold each record once".into());
        }
        if has_template {
            self.call("GET", &format!("_index_template/{name}"))?;
        }
        // Otherwise the size would depend on which merges happened to have run.
        self.call("POST", &format!("{name}/_forcemerge?max_num_segments=1"))?;
        self.call("POST", &format!("{name}/_refresh"))?;
        thread::sleep(PAUSE);
        Ok(Cost { cpu_millis, bytes: self.statistic("store/size_in_bytes")? })
    }

    fn wait_for(&self, documents: u64) -> Result<()> {
        let (mut indexed, mut last_progress) = (0, Instant::now());
        while indexed < documents {
            thread::sleep(PAUSE);
            // At first there is no index.
            let now = self.statistic("indexing/index_total").unwrap_or(0);
            if now > indexed {
                (indexed, last_progress) = (now, Instant::now());
            } else if last_progress.elapsed() > STALL_LIMIT {
                return Err(format!("only {indexed} documents were indexed").into());
            }
        }
        Ok(())
    }

    fn statistic(&self, path: &str) -> Result<u64> {
        let all = self.call("GET", &format!("{}/_stats/docs,store,indexing,merge", self.name))?;
        let found = all.pointer(&format!("/_all/primaries/{path}")).and_then(Value::as_u64);
        Ok(found.ok_or_else(|| format!("no statistic {path}"))?)
    }

    fn cpu_millis(&self) -> Result<u64> {
        thread::sleep(PAUSE);
        let all = self.call("GET", "_nodes/stats/process")?;
        let nodes = all["nodes"].as_object().into_iter().flatten();
        let times = nodes.map(|(_, node)| node["process"]["cpu"]["total_in_millis"].as_u64());
        Ok(times.sum::<Option<u64>>().ok_or("a node does not tell its CPU time")?)
    }

    fn call(&self, method: &str, path: &str) -> Result<Value> {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let url = format!("http://{}/{path}", self.cluster);
        let request = ureq::http::Request::builder().method(method).uri(url).body(())?;
        let reply = agent.run(request).map_err(|error| format!("{method} /{path}: {error}"))?;
        Ok(serde_json::from_slice(&reply.into_body().read_to_vec()?)?)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        for kind in ["", "_index_template/"] {
            // Either may not exist.
            let _ = self.call("DELETE", &format!("{kind}{}", self.name));
        }
    }
}
