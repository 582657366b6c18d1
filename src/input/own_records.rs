//! Records that the server makes itself, from JSON.

use serde_json::{Map, Value};

use super::records::Records;
use crate::event::{Tag, Time};
use crate::intake::{Feed, Port};
use crate::logging;
use crate::net::Peer;

/// Routes records about the server itself, which `make` gives on a worker.
pub async fn submit_own(
    port: &Port,
    make: impl FnOnce() -> Vec<(Tag, Option<Time>, Map<String, Value>)> + Send + 'static,
) {
    let route = |feed: &mut Feed<'_>| {
        let mut records = Records::new(feed, 0);
        for (tag, time, fields) in make() {
            let write = |body: &mut Vec<u8>| {
                crate::codec::json::to_msgpack(&Value::Object(fields).to_string(), body)
                    .expect("just printed");
            };
            records.add(&tag, time, write).expect("a tag");
        }
        records.flush();
    };
    port.submit(Peer::LOCAL, |feed| logging::unfollowed(|| route(feed))).await;
}
