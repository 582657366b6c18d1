//! A push endpoint that answers by a script. Like Loki, it keeps equal entries once. Like some
//! gateways, it repeats the header `X-Key` when it refuses.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::mock_bulk::read_http;
use crate::support::net::Stream;
use crate::support::server::ANY_PORT;

/// Gives the status for an entry. The highest is that of the request.
type Script = fn(&Value) -> u16;

struct State {
    script: Script,
    entries: BTreeSet<String>,
    headers: HashMap<String, String>,
}

pub struct MockLoki {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl MockLoki {
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let state = State { script: |_| 204, entries: BTreeSet::new(), headers: HashMap::new() };
        let mock =
            Self { port: listener.local_addr().unwrap().port(), state: Arc::new(state.into()) };
        let state = mock.state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let stream: Box<dyn Stream> = match tls.clone().map(ServerConnection::new) {
                    Some(tls) => Box::new(StreamOwned::new(tls.unwrap(), socket)),
                    None => Box::new(socket),
                };
                let state = state.clone();
                std::thread::spawn(move || serve(BufReader::new(stream), &state));
            }
        });
        mock
    }

    pub fn answer(&self, script: Script) {
        self.state.lock().script = script;
    }

    /// Each has `tenant`, `labels`, `time`, `line` and `metadata`.
    pub fn entries(&self) -> Vec<Value> {
        self.state.lock().entries.iter().map(|entry| entry.parse().unwrap()).collect()
    }

    pub fn last_header(&self, name: &str) -> String {
        self.state.lock().headers[name].clone()
    }
}

fn serve(mut stream: BufReader<Box<dyn Stream>>, state: &Mutex<State>) -> Option<()> {
    loop {
        let (headers, body) = read_http(&mut stream).filter(|(headers, _)| !headers.is_empty())?;
        let (body, mut status): (Value, _) = (body.parse().unwrap(), 204);
        let mut state = state.lock();
        for stream in body["streams"].as_array().unwrap() {
            for value in stream["values"].as_array().unwrap() {
                let mut entry = json!({
                    "tenant": headers.get("x-scope-orgid"),
                    "labels": stream["stream"],
                    "time": value[0],
                    "line": value[1],
                    "metadata": value.get(2).unwrap_or(&json!({})),
                });
                entry.sort_all_objects();
                match (state.script)(&entry) {
                    204 => _ = state.entries.insert(entry.to_string()),
                    refusal => status = status.max(refusal),
                }
            }
        }
        let key = headers.get("x-key").map_or("", String::as_str);
        let text = if status == 204 { String::new() } else { format!("as scripted {key}") };
        state.headers = headers;
        let reply =
            format!("HTTP/1.1 {status} Mock\r\ncontent-length: {}\r\n\r\n{text}", text.len());
        let out = stream.get_mut();
        out.write_all(reply.as_bytes()).and_then(|()| out.flush()).ok()?;
    }
}
