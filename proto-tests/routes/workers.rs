//! Scripts on several workers: the order of records, and who shares a script's state.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::forward::{Frame, ack};
use crate::support::records::{assert_each_once, merged, numbered, numbers};
use crate::support::server::Server;

const SENDERS: u64 = 4;
const EACH: u64 = 2000;

/// The documents of senders that share a tag, and write their frames without waiting for acks.
fn through_script(workers: u8, code: &str, settings: Value) -> Vec<Value> {
    let lua = merged(json!({ "code": code, "call": "f" }), &settings);
    let mut server = Server::start(json!({
        "workers": workers,
        "routes": { "main": [{ "lua": lua }, { "to": "out" }] },
    }));
    std::thread::scope(|scope| {
        for first in (0..SENDERS).map(|sender| sender * EACH) {
            let mut sender = server.connect();
            scope.spawn(move || {
                let records = numbered(first..first + EACH);
                let frames: Vec<_> =
                    records.chunks(50).map(|part| Frame::new("app", part)).collect();
                frames.iter().for_each(|frame| sender.write(&frame.bytes));
                frames.iter().for_each(|frame| assert_eq!(sender.read(), Some(ack(&frame.chunk))));
            });
        }
    });
    let documents = server.printed();
    assert_each_once(&documents, 0..SENDERS * EACH);
    documents
}

#[test]
fn each_senders_order_holds_however_long_the_script_takes_over_a_record() {
    let code = "function f(tag, time, record)
          local sum = 0
          for i = 1, record.n % 170 == 0 and 200000 or 1 do sum = sum + math.sin(i) end
          record.sum = sum
          return 2, time, record
        end";
    for workers in [1, 4] {
        let numbers = numbers(&through_script(workers, code, json!({})));
        for sender in 0..SENDERS {
            let own = numbers.iter().filter(|&n| n / EACH == sender);
            assert!(own.is_sorted(), "sender {sender} on {workers} workers");
        }
    }
}

#[test]
fn state_is_shared_by_all_workers_unless_the_stage_says_parallel() {
    let code = "local own, calls = {}, 0
        function f(tag, time, record)
          calls = calls + 1
          record.vm, record.calls = tostring(own), calls
          return 2, time, record
        end";
    for (workers, settings, most_vms) in [
        (4, json!({}), 1),
        (4, json!({ "parallel": false }), 1),
        (1, json!({ "parallel": true }), 1),
        (4, json!({ "parallel": true }), 4),
    ] {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for document in through_script(workers, code, settings.clone()) {
            let of_its_vm = calls.entry(document["vm"].to_string()).or_default();
            of_its_vm.push(document["calls"].as_u64().unwrap());
        }
        assert!(calls.len() <= most_vms, "{} VMs with {settings}", calls.len());
        for mut counts in calls.into_values() {
            counts.sort_unstable();
            assert!(counts.iter().copied().eq(1..=counts.len() as u64), "{settings}");
        }
    }
}

#[test]
fn top_level_code_runs_once_or_once_for_each_worker() {
    let code = "print('loaded') function f() return 0 end";
    for (parallel, vms) in [(false, 1), (true, 3)] {
        let lua = json!({ "code": code, "call": "f", "parallel": parallel });
        let server = Server::start(json!({
            "workers": 3,
            "routes": { "main": [{ "lua": lua }, { "to": "out" }] },
        }));
        server.send("app", &numbered(0..1));
        assert_eq!(server.log().matches("loaded").count(), vms, "{}", server.log());
    }
}
