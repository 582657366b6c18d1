//! Three replicas behind HAProxy are restarted, removed and added under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::unrecognisable;
use crate::support::forward::Sender;
use crate::support::haproxy::Haproxy;
use crate::support::net::{ReservedPort, port_of};
use crate::support::opensearch::OpenSearch;
use crate::support::records::{assert_each_once, merged};
use crate::support::server::Server;
use crate::support::wait::{assert_becomes, wait_until};

const AGE: Duration = Duration::from_secs(1);
const SENDERS: u64 = 30;
const FRAME_RECORDS: u64 = 5;
const ROUND_RECORDS: u64 = SENDERS * FRAME_RECORDS;

/// Senders that keep their connections. In each round all have one frame acked, so a slow replica
/// gets no less than a fast one.
#[derive(Default)]
struct Load {
    /// Locked during a round.
    acked: Mutex<u64>,
    is_over: AtomicBool,
}

impl Load {
    fn run(self: Arc<Self>, address: &str) {
        let mut senders: Vec<Option<Sender>> = (0..SENDERS).map(|_| None).collect();
        // The test drops its reference if it fails.
        while !self.is_over.load(Ordering::Relaxed) && Arc::strong_count(&self) > 1 {
            let mut acked = self.acked.lock();
            thread::scope(|scope| {
                for (sender, first) in
                    senders.iter_mut().zip((*acked..).step_by(FRAME_RECORDS as _))
                {
                    let frame = unrecognisable(first..first + FRAME_RECORDS);
                    scope.spawn(move || {
                        wait_until("an ack", || {
                            let open = sender.take().or_else(|| Sender::try_connect(address));
                            *sender = open.and_then(|mut it| it.offer(&frame).then_some(it));
                            sender.is_some()
                        })
                    });
                }
            });
            *acked += ROUND_RECORDS;
            drop(acked);
            sleep(Duration::from_millis(fastrand::u64(10..100)));
        }
    }

    fn await_rounds(&self, rounds: u64) {
        let goal = *self.acked.lock() + rounds * ROUND_RECORDS;
        wait_until("further acks", || *self.acked.lock() >= goal);
    }

    /// Between two rounds.
    fn received_by(&self, replicas: &[Server; 3]) -> [u64; 3] {
        let _pause = self.acked.lock();
        replicas.each_ref().map(|replica| replica.metric("logweir_input_records_total"))
    }
}

fn await_up(balancer: &Haproxy, count: usize) {
    assert_becomes("the replicas that pass their checks", count, || {
        let table = balancer.ask("show stat").unwrap();
        table.lines().filter(|row| row.starts_with("logs,r") && row.contains(",UP,")).count()
    });
}

#[track_caller]
fn retire(replica: &mut Server) {
    replica.terminate();
    assert!(!replica.log().contains("records stay in the buffer"), "{}", replica.log());
}

#[test]
fn restarts_and_scaling_lose_nothing_double_nothing_and_spread_the_load() {
    let Some(cluster) = OpenSearch::find() else { return };
    let front = ReservedPort::new();
    let ports = [(); 3].map(|()| [(); 2].map(|()| ReservedPort::new()));
    let mut sections = format!(
        "listen logs\n bind {}\n balance roundrobin\n option httpchk GET /readyz\n \
         option redispatch 1\n timeout check 30s\n",
        front.address()
    );
    for (number, [forward, http]) in ports.iter().enumerate() {
        let (address, port) = (forward.address(), port_of(&http.address()));
        sections += &format!(" server r{number} {address} check port {port} inter 200 rise 1\n");
    }
    let Some(balancer) = Haproxy::start(&sections) else { return };
    let mut replicas = ports.each_ref().map(|[forward, http]| {
        let age = format!("{AGE:?}");
        Server::start(json!({
            "http": http.address(),
            "shutdown_grace": "50s",
            "inputs": { "in": { "forward": { "listen": forward.address(), "max_connection_age": age } } },
            "outputs": { "out": merged(cluster.output(json!({})), &json!({ "batch": { "max_wait": "1s" } })) },
        }))
    });
    await_up(&balancer, 3);
    let load = Arc::new(Load::default());
    let (shared, address) = (load.clone(), front.address());
    let sending = thread::spawn(move || shared.run(&address));

    for replica in &mut replicas {
        load.await_rounds(3);
        retire(replica);
        replica.restart();
        await_up(&balancer, 3);
    }
    for replica in &mut replicas[1..] {
        load.await_rounds(3);
        retire(replica);
    }
    await_up(&balancer, 1);
    load.await_rounds(3);
    replicas[1..].iter_mut().for_each(Server::restart);
    await_up(&balancer, 3);

    sleep(2 * AGE);
    let before = load.received_by(&replicas);
    sleep(AGE);
    load.await_rounds(10);
    let after = load.received_by(&replicas);
    let shares = [0, 1, 2].map(|replica| after[replica] - before[replica]);
    let fair = shares.iter().sum::<u64>() / 3;
    assert!(shares.iter().all(|share| share.abs_diff(fair) <= fair / 5), "{shares:?}");

    load.is_over.store(true, Ordering::Relaxed);
    sending.join().unwrap();
    replicas.iter_mut().for_each(retire);
    assert_each_once(&cluster.documents(), 0..*load.acked.lock());
}
