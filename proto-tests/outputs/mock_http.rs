//! An HTTP endpoint that answers by a script, and remembers each request.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::mock_bulk::read_http_bytes;
use crate::support::records::from_json_lines;
use crate::support::server::ANY_PORT;

/// After this status, the reply's body never ends.
pub const ENDLESS: &str = "299 Endless";

/// Gives what follows `HTTP/1.1`: a status, and perhaps headers. The reply repeats the request's head.
type Script = fn(&Request) -> &'static str;

#[derive(Clone)]
pub struct Request {
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub was_taken: bool,
}

impl Request {
    pub fn target(&self) -> &str {
        self.headers[":request"].split(' ').nth(1).unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub struct MockHttp {
    pub port: u16,
    state: Arc<Mutex<(Script, Vec<Request>)>>,
}

impl MockHttp {
    pub fn start(script: Script) -> Self {
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let state = Arc::new(Mutex::new((script, Vec::new())));
        let mock = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let state = state.clone();
                std::thread::spawn(move || serve(BufReader::new(socket), &state));
            }
        });
        mock
    }

    pub fn url(&self, rest: &str) -> String {
        format!("http://127.0.0.1:{}{rest}", self.port)
    }

    pub fn answer(&self, script: Script) {
        self.state.lock().0 = script;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().1.clone()
    }

    /// The JSON lines that were taken.
    pub fn documents(&self) -> Vec<Value> {
        let taken = self.requests().into_iter().filter(|request| request.was_taken);
        taken.flat_map(|request| from_json_lines(request.text())).collect()
    }

    /// Each line of each body, with its request. Under `/parsed`, only the values count.
    pub fn entries(&self) -> Vec<Value> {
        let mut entries = Vec::new();
        for request in self.requests() {
            let names =
                [":request", "content-type", "content-encoding", "authorization", "x-a", "x-b"];
            let head = names.map(|name| request.headers.get(name));
            for line in request.body.split_inclusive(|&byte| byte == b'\n') {
                let mut line = match str::from_utf8(line) {
                    Ok(text) if request.target().starts_with("/parsed") => text.parse().unwrap(),
                    Ok(text) => json!(text),
                    Err(_) => json!(rmpv::decode::read_value(&mut &*line).unwrap().to_string()),
                };
                line.sort_all_objects();
                entries.push(json!({ "head": head, "line": line }));
            }
        }
        entries
    }
}

fn serve(mut stream: BufReader<TcpStream>, state: &Mutex<(Script, Vec<Request>)>) -> Option<()> {
    loop {
        let (headers, body) = read_http_bytes(&mut stream).filter(|(it, _)| !it.is_empty())?;
        let (text, script) = (format!("as scripted: {headers:?}"), state.lock().0);
        let request = Request { headers, body, was_taken: false };
        let head = script(&request);
        state.lock().1.push(Request { was_taken: head.starts_with('2'), ..request });
        let length = if head == ENDLESS { 1 << 50 } else { text.len() };
        let reply = format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\n\r\n{text}");
        stream.get_mut().write_all(reply.as_bytes()).ok()?;
    }
}
