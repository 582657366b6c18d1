//! Stands before the real API server, and refuses the requests that a test names.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Scene;
use crate::support::process::Process;
use crate::support::wait::wait_for;

/// From a request's first line to the status that it is refused with.
type Rule = Box<dyn FnMut(&str) -> Option<u16> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    connections: Vec<TcpStream>,
}

pub struct Proxy {
    url: String,
    state: Arc<Mutex<State>>,
    /// It adds TLS and the service account's token.
    _kubectl: Process,
}

impl Proxy {
    pub fn start(scene: &Scene) -> Self {
        let mut kubectl = Command::new(scene.cluster.command("kubectl").get_program());
        kubectl.arg("--kubeconfig").arg(&scene.kubeconfig).args(["proxy", "--port=0"]);
        let kubectl = Process::spawn(&mut kubectl);
        let said = || Some(kubectl.lines_from(0).split_whitespace().last()?.to_owned());
        let upstream = wait_for("kubectl's address", said);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (state, upstream) = (shared.clone(), upstream.clone());
                std::thread::spawn(move || serve(client, &upstream, &state));
            }
        });
        Self { url, state, _kubectl: kubectl }
    }

    pub fn settings(&self, scene: &Scene) -> Value {
        json!({ "api": { "url": self.url }, "lease_namespace": scene.cluster.namespace })
    }

    /// Also cuts the connections that are open.
    pub fn refuse(&self, rule: impl FnMut(&str) -> Option<u16> + Send + 'static) {
        let mut state = self.state.lock();
        state.rule = Some(Box::new(rule));
        state.connections.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

/// One request. Pages are made small, so that a few events fill several.
fn serve(mut client: TcpStream, upstream: &str, state: &Mutex<State>) -> io::Result<()> {
    let (mut request, mut line) = (BufReader::new(client.try_clone()?), String::new());
    request.read_line(&mut line)?;
    let refusal = {
        let mut state = state.lock();
        state.connections.push(client.try_clone()?);
        state.rule.as_mut().and_then(|rule| rule(&line))
    };
    if let Some(code) = refusal {
        let body = json!({ "kind": "Status", "code": code, "message": "by the test" }).to_string();
        let length = body.len();
        return write!(
            client,
            "HTTP/1.1 {code} No\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
    }
    let mut server = TcpStream::connect(upstream)?;
    write!(server, "{}connection: close\r\n", line.replace("limit=500", "limit=2"))?;
    let mut answer = server.try_clone()?;
    std::thread::spawn(move || io::copy(&mut request, &mut server));
    io::copy(&mut answer, &mut client)?;
    client.shutdown(Shutdown::Both)
}
