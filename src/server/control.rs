//! The control socket in the data directory. Only the server's own user can reach it. A client
//! sends one line of JSON and gets one back.

use std::io::{self, BufRead, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use crate::buffer::Queue;
use crate::net::{self, Address, Stream};

const SOCKET: &str = "control.sock";
const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    Status,
}

/// What the server tells about itself.
pub(super) struct Status {
    pub listeners: Vec<(String, Address)>,
    pub http: Option<Address>,
    pub queues: Vec<Arc<Queue>>,
    pub stopping: CancellationToken,
}

pub(super) fn serve(
    data_dir: &Path,
    status: Arc<Status>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let path = data_dir.join(SOCKET);
    let listener = net::bind_unix(&path, Some(0o600)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
    })?;
    Ok(listener.serve(MAX_CONNECTIONS, CancellationToken::new(), move |stream, _| {
        let exchange = tokio::time::timeout(PATIENCE, answer(stream, status.clone()));
        async { drop(exchange.await) }
    }))
}

async fn answer(mut stream: Stream, status: Arc<Status>) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    let reply = match serde_json::from_str(&line) {
        Ok(Request::Status) => status.to_json(),
        Err(error) => json!({ "error": error.to_string() }),
    };
    stream.write_all(format!("{reply}\n").as_bytes()).await
}

impl Status {
    fn to_json(&self) -> Value {
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "pid": std::process::id(),
            "state": if self.stopping.is_cancelled() { "stopping" } else { "running" },
            "http": self.http.as_ref().map(Address::to_string),
            "inputs": self.listeners.iter().map(|(name, address)| (name.clone(), address.to_string().into())).collect::<Map<_, _>>(),
            "queued_records": self.queues.iter().map(|queue| (queue.name().to_owned(), queue.records().into())).collect::<Map<_, _>>(),
        })
    }
}

/// Asks the server that runs on `data_dir`.
pub fn ask(data_dir: &Path, request: &Request) -> io::Result<Value> {
    let unreachable = |error: io::Error| {
        io::Error::new(
            error.kind(),
            format!("no server answers in {}: {error}", data_dir.display()),
        )
    };
    let mut socket = net::connect_unix(&data_dir.join(SOCKET)).map_err(unreachable)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    let mut line = String::new();
    io::BufReader::new(socket).read_line(&mut line).map_err(unreachable)?;
    Ok(serde_json::from_str(&line)?)
}
