//! A `_bulk` endpoint that fails on command. Like OpenSearch, it keeps one document for each id.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::net::Stream;
use super::records::{from_json_lines, merged, numbers};
use super::server::{ANY_PORT, eager_output};

/// Fluentd's plugins ask for it first. This one suits those for OpenSearch and for Elasticsearch.
const VERSION: &str = r#"{"version":{"number":"7.17.0","distribution":"opensearch"}}"#;

#[derive(Clone)]
pub struct Request {
    /// Connections count from zero, in the order of their opening.
    pub connection: usize,
    /// By their names in lower case. The first line is under `:request`.
    pub headers: HashMap<String, String>,
    /// After decompression.
    pub body: Arc<str>,
    /// Empty for a document that came without one.
    pub ids: Vec<String>,
    pub indices: Vec<String>,
    pub documents: Vec<Value>,
}

impl Request {
    pub fn numbers(&self) -> Vec<u64> {
        numbers(&self.documents)
    }
}

#[derive(Debug, Clone)]
pub enum Reply {
    Accept,
    /// A status and an error type for the documents with these numbers; the others are stored.
    Refuse(Vec<(u64, u16, &'static str)>),
    /// A status and a body for the request as a whole. Nothing is stored.
    Whole(u16, &'static str),
    /// 429 for the request as a whole, with this many seconds in `Retry-After`.
    Later(u64),
    /// 307, to this URL.
    Moved(String),
    /// The documents are stored, and the connection ends halfway through the reply.
    Cut,
    /// The documents are stored, and no reply comes.
    Withhold,
}

type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct State {
    script: Script,
    requests: Vec<Request>,
    stored: BTreeMap<String, Value>,
}

pub struct MockBulk {
    pub url: String,
    listener: TcpListener,
    state: Arc<Mutex<State>>,
}

impl MockBulk {
    pub fn start() -> Self {
        Self::at(ANY_PORT)
    }

    pub fn at(address: &str) -> Self {
        Self::listen(address, None)
    }

    /// Answers 503 until [`Self::recover`].
    pub fn down() -> Self {
        let mock = Self::start();
        mock.answer(|_| Reply::Whole(503, ""));
        mock
    }

    pub fn with_tls(tls: Arc<ServerConfig>) -> Self {
        Self::listen(ANY_PORT, Some(tls))
    }

    fn listen(address: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let script: Script = Arc::new(|_| Reply::Accept);
        let state =
            Arc::new(Mutex::new(State { script, requests: Vec::new(), stored: BTreeMap::new() }));
        let (accepting, shared) = (listener.try_clone().unwrap(), state.clone());
        std::thread::spawn(move || {
            for (connection, socket) in accepting.incoming().map_while(Result::ok).enumerate() {
                let stream: Box<dyn Stream> = match tls.clone() {
                    Some(tls) => {
                        Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket))
                    }
                    None => Box::new(socket),
                };
                let state = shared.clone();
                std::thread::spawn(move || serve(BufReader::new(stream), connection, &state));
            }
        });
        Self { url, listener, state }
    }

    /// An output that leads here, with these settings besides.
    pub fn output(&self, settings: Value) -> Value {
        eager_output(merged(json!({ "urls": [self.url], "index": "logs" }), &settings))
    }

    /// The script may block, which holds up its own request only.
    pub fn answer(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.state.lock().script = Arc::new(script);
    }

    /// Gives this reply to the next request, and accepts those after it.
    pub fn answer_once(&self, reply: Reply) {
        let reply = Mutex::new(Some(reply));
        self.answer(move |_| reply.lock().take().unwrap_or(Reply::Accept));
    }

    pub fn recover(&self) {
        self.answer(|_| Reply::Accept);
    }

    /// The requests since the last call, in the order of their arrival.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }

    pub fn stored(&self) -> Vec<Value> {
        self.state.lock().stored.values().cloned().collect()
    }
}

impl Drop for MockBulk {
    fn drop(&mut self) {
        // Ends the thread that accepts.
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn serve(
    mut stream: BufReader<Box<dyn Stream>>,
    connection: usize,
    state: &Mutex<State>,
) -> Option<()> {
    loop {
        let request = read_request(&mut stream, connection)?;
        if request.headers.get(":request")?.starts_with("GET / ") {
            let head = "HTTP/1.1 200 OK\r\nx-elastic-product: Elasticsearch\r\ncontent-type: application/json\r\ncontent-length";
            write!(stream.get_mut(), "{head}: {}\r\n\r\n{VERSION}", VERSION.len()).ok()?;
            stream.get_mut().flush().ok()?;
            continue;
        }
        let script = {
            let mut state = state.lock();
            state.requests.push(request.clone());
            state.script.clone()
        };
        let reply = script(&request);
        let (status, body) = match &reply {
            Reply::Whole(status, body) => (*status, (*body).to_owned()),
            Reply::Moved(_) => (307, String::new()),
            Reply::Later(_) => (429, String::new()),
            Reply::Refuse(refusals) => (200, store(&request, refusals, state)),
            _ => (200, store(&request, &[], state)),
        };
        let header = match &reply {
            Reply::Later(seconds) => format!("retry-after: {seconds}\r\n"),
            Reply::Moved(url) => format!("location: {url}\r\n"),
            _ => String::new(),
        };
        let response = format!(
            "HTTP/1.1 {status} Mock\r\n{header}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let length = match reply {
            Reply::Withhold => 0,
            Reply::Cut => response.len() - body.len() / 2,
            _ => response.len(),
        };
        let out = stream.get_mut();
        out.write_all(&response.as_bytes()[..length]).and_then(|()| out.flush()).ok()?;
        if matches!(reply, Reply::Cut) {
            return None;
        }
    }
}

/// Gives a request's headers, as in [`Request`], and its body after decompression.
pub fn read_http(stream: &mut impl BufRead) -> Option<(HashMap<String, String>, String)> {
    read_http_bytes(stream).map(|(headers, body)| (headers, String::from_utf8(body).unwrap()))
}

pub fn read_http_bytes(stream: &mut impl BufRead) -> Option<(HashMap<String, String>, Vec<u8>)> {
    let head = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let headers: HashMap<_, _> = head
        .map(|line| {
            let (name, value) = line.split_once(": ").unwrap_or((":request", &line));
            (name.to_lowercase(), value.to_owned())
        })
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(Ok(0), |it| it.parse()).ok()?];
    stream.read_exact(&mut body).ok()?;
    if headers.contains_key("content-encoding") {
        let packed = std::mem::take(&mut body);
        std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut body).unwrap();
    }
    Some((headers, body))
}

fn read_request(stream: &mut impl BufRead, connection: usize) -> Option<Request> {
    let (headers, text) = read_http(stream)?;
    let is_bulk = headers.get(":request")?.contains("/_bulk");
    let lines = if is_bulk { from_json_lines(&text) } else { Vec::new() };
    let of_actions = |key: &str| {
        let actions = lines.iter().step_by(2).flat_map(|line| line.as_object().unwrap().values());
        actions.map(|action| action[key].as_str().unwrap_or_default().to_owned()).collect()
    };
    let (ids, indices) = (of_actions("_id"), of_actions("_index"));
    let documents = lines.into_iter().skip(1).step_by(2).collect();
    Some(Request { connection, headers, body: text.into(), ids, indices, documents })
}

/// Gives the body of the reply.
fn store(request: &Request, refusals: &[(u64, u16, &str)], state: &Mutex<State>) -> String {
    let stored = &mut state.lock().stored;
    let outcome = |(id, document): (&String, &Value)| {
        let (status, kind) = match refusals.iter().find(|(n, ..)| document["n"] == *n) {
            Some(&(_, status, kind)) => (status, kind),
            None if !id.is_empty() && stored.contains_key(id) => {
                (409, "version_conflict_engine_exception")
            }
            None => {
                stored.insert(id.clone(), document.clone());
                return json!({ "create": { "status": 201 } });
            }
        };
        let error = json!({ "type": kind, "reason": "as scripted" });
        json!({ "create": { "status": status, "error": error } })
    };
    let items: Vec<_> = request.ids.iter().zip(&request.documents).map(outcome).collect();
    let errors = items.iter().any(|item| item["create"]["status"] != 201);
    json!({ "errors": errors, "items": items }).to_string()
}
