//! Plays the rounds of a plan against logweir and OpenSearch.
//!
//! logweir takes records in far faster than OpenSearch indexes them. Unchecked, the senders would
//! be done before most faults, so each burst waits for the backlog to shrink. logweir's metrics set
//! this pace, and have no say in the verdict.

use std::fmt;
use std::sync::mpsc;
use std::thread::sleep;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::node::Node;
use super::plan::{Kill, Outage, Round, Sizes};
use super::senders::{self, Load};
use super::{Clock, indices, records};
use crate::support::net::ReservedPort;
use crate::support::opensearch::OpenSearch;
use crate::support::otlp;
use crate::support::process::Process;
use crate::support::server::{Server, folder_with};

const WAITING: &str = r#"logweir_queue_records{queue="output.out"}"#;
const PARKED: &str = r#"logweir_queue_records{queue="parked.out"}"#;

pub struct Run<'c> {
    pub tally: Tally,
    server: Server,
    cluster: &'c OpenSearch,
    node: Option<Node>,
    is_blocked: bool,
    clock: Clock,
    /// The inputs keep their ports from one process to the next.
    _ports: [ReservedPort; 2],
}

/// What has been done so far.
#[derive(Default)]
pub struct Tally {
    records: u64,
    kills: u64,
    restarts: u64,
    blocks: u64,
    resent_frames: u64,
}

impl<'c> Run<'c> {
    pub fn start(cluster: &'c OpenSearch, node: Option<Node>, sizes: Sizes, clock: Clock) -> Self {
        indices::create(cluster);
        let index = indices::name(cluster, "${tag[1]}");
        let mut output = cluster.output(json!({ "index": index, "tag_key": "tag" }));
        // A burst takes several requests, so that a kill finds some answered and some not.
        output["batch"]["max_records"] = (sizes.records / sizes.kills / 16).min(10_000).into();
        let ports = [ReservedPort::new(), ReservedPort::new()];
        let config = json!({
            "inputs": {
                "forward": { "forward": { "listen": ports[0].address() } },
                "otlp": { "otlp": { "listen": ports[1].address(), "tag": "raw.otlp" } },
            },
            "routes": { "main": records::route() },
            "outputs": { "out": output },
        });
        let server = Server::start_in(folder_with(&[records::SCRIPT]), config);
        let tally = Tally::default();
        Self { tally, server, cluster, node, is_blocked: false, clock, _ports: ports }
    }

    pub fn play(&mut self, round: &Round) {
        let burst = senders::burst(round.numbers.clone());
        self.await_backlog(round.backlog);
        if let Some(block) = round.place {
            block.set(self.cluster, true);
            self.is_blocked = true;
            self.tally.blocks += 1;
        }

        match round.outage {
            None => self.send_and_kill(&burst, &round.kill),
            Some(Outage { signal, spans_kill: true }) => {
                self.node().stop(signal);
                self.send_and_kill(&burst, &round.kill);
                self.restart_node();
            }
            Some(Outage { signal, spans_kill: false }) => {
                self.send_and_kill(&burst, &round.kill);
                self.await_delivery();
                self.node().stop(signal);
                self.restart_node();
            }
        }
        self.tally.records = round.numbers.end;

        if let Some(block) = round.lift {
            // A block that no record has met would test nothing.
            self.clock.wait_until("parked records", || self.server.metric(PARKED) > 0);
            block.set(self.cluster, false);
            self.is_blocked = false;
        }
    }

    /// Lets logweir deliver the rest, stops it, and gives its dead letters.
    pub fn finish(&mut self) -> Vec<Value> {
        self.await_backlog(0);
        self.server.stop();
        self.server.dead_letters()
    }

    fn send_and_kill(&mut self, burst: &[Load], kill: &Kill) {
        let (address, url) = (&self.server.address("forward").to_owned(), &otlp::url(&self.server));
        let frames: usize = burst.iter().map(Load::frames).sum();
        let (acked, acks) = mpsc::channel();
        std::thread::scope(|scope| {
            let senders: Vec<_> = std::iter::zip(burst, vec![acked; burst.len()])
                .map(|(load, acked)| {
                    scope.spawn(move || load.send(address, url, || acked.send(()).unwrap()))
                })
                .collect();
            acks.iter().take((frames as f64 * kill.after_acked) as usize).for_each(drop);
            self.kill_and_restart(kill);
            for sender in senders {
                self.tally.resent_frames += sender.join().expect("a sender gets all its acks");
            }
        });
    }

    fn kill_and_restart(&mut self, kill: &Kill) {
        sleep(kill.delay);
        self.server.kill();
        self.tally.kills += 1;
        if let Some(age) = kill.again_after {
            let mut process = Process::spawn(&mut self.server.twin());
            sleep(age);
            process.signal(Signal::KILL);
            process.wait();
            self.tally.kills += 1;
        }
        self.server.restart();
    }

    fn await_backlog(&self, most: u64) {
        self.clock.wait_until(&format!("the backlog to shrink to {most}"), || {
            let metrics = self.server.metrics();
            most >= if self.is_blocked { metrics.sum(WAITING) } else { metrics.queued() }
        });
    }

    /// Waits until this logweir's requests are being answered, unless it has none to make.
    fn await_delivery(&self) {
        self.clock.wait_until("a delivery", || {
            let metrics = self.server.metrics();
            metrics.sum("logweir_output_delivered_records_total") > 0 || metrics.sum(WAITING) == 0
        });
    }

    fn node(&mut self) -> &mut Node {
        self.node.as_mut().expect("a run with restarts has its own OpenSearch")
    }

    fn restart_node(&mut self) {
        self.node().restart();
        self.tally.restarts += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, kills, restarts, blocks, resent_frames } = self;
        write!(f, "records={records} kills={kills} restarts={restarts} blocks={blocks} ")?;
        write!(f, "resent_frames={resent_frames}")
    }
}
