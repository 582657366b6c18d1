//! The control socket in the data directory. Only the server's own user can reach it. A client
//! sends one line of JSON. It gets any number of `progress` lines, and then a `result` or an `error`.

use std::io::{self, BufRead, Write};
use std::ops::ControlFlow;
use std::path::Path;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::tapping::{self, TapRequest};
use super::upkeep::Chore;
use super::{Desk, Overview, Throttling};

use crate::net::{self, Stream};

const SOCKET: &str = "control.sock";
const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    Status,
    /// Answered by an [`Overview`].
    Overview {
        streams: usize,
    },
    Reload,
    Throttle(Throttling),
    Perform {
        chore: Chore,
    },
    Tap(TapRequest),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Progress(Value),
    Result(Value),
    Error(String),
}

impl Line {
    fn last(result: io::Result<Value>) -> Self {
        result.map_or_else(|error| Self::Error(error.to_string()), Self::Result)
    }

    pub fn encode(&self) -> String {
        format!("{}\n", json!(self))
    }
}

pub(super) fn serve(data_dir: &Path, desk: Desk) -> io::Result<impl Future<Output = ()> + use<>> {
    let path = data_dir.join(SOCKET);
    // The directory is locked, so no server is behind this one. If another user left it, a
    // connection could not tell.
    let _ = std::fs::remove_file(&path);
    let listener = net::bind_unix(&path, Some(0o600)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
    })?;
    Ok(listener.serve(MAX_CONNECTIONS, CancellationToken::new(), move |stream, _| {
        let exchange = answer(stream, desk.clone());
        async { drop(exchange.await) }
    }))
}

async fn answer(mut stream: Stream, desk: Desk) -> io::Result<()> {
    let mut line = String::new();
    let mut request = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    tokio::time::timeout(PATIENCE, request.read_line(&mut line)).await??;
    let request = serde_json::from_str(&line);
    if let Ok(Request::Tap(request)) = request {
        let ended = tapping::serve(request, &desk, &mut stream).await;
        return stream.write_all(Line::last(ended.map(Value::from)).encode().as_bytes()).await;
    }
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    // The work goes on to its end, even if the client leaves.
    let work = async move {
        let result = match request {
            Ok(Request::Status) => Ok(desk.status().to_json()),
            Ok(Request::Overview { streams }) => {
                let overview = move || json!(Overview::of(&desk.status(), streams));
                tokio::task::spawn_blocking(overview).await.map_err(io::Error::other)
            }
            Ok(Request::Reload) => {
                desk.reload().await.map(|done| json!(done)).map_err(io::Error::other)
            }
            Ok(Request::Throttle(throttling)) => {
                let standings = throttling.apply(&desk.status().table);
                standings.map(|standings| json!(standings)).map_err(io::Error::other)
            }
            Ok(Request::Perform { chore }) => {
                let report = report.clone();
                let progress = move |progress| drop(report.send(Line::Progress(json!(progress))));
                desk.perform(chore, progress).await
            }
            Ok(Request::Tap(_)) => unreachable!("a tap ends with its client"),
            Err(error) => Err(error.into()),
        };
        let _ = report.send(Line::last(result));
    };
    let replies = async {
        while let Some(line) = reports.recv().await {
            stream.write_all(line.encode().as_bytes()).await?;
        }
        Ok(())
    };
    tokio::join!(work, replies).1
}

pub fn answers(data_dir: &Path) -> bool {
    net::connect_unix(&data_dir.join(SOCKET)).is_ok()
}

/// Asks the server that runs on `data_dir`.
pub fn ask(
    data_dir: &Path,
    request: &Request,
    mut progress: impl FnMut(Value),
) -> io::Result<Value> {
    let go_on = |value| {
        progress(value);
        Ok(ControlFlow::Continue(()))
    };
    follow(data_dir, request, go_on).map(Option::unwrap_or_default)
}

/// The same for a caller that may leave early, and then gets no result.
pub fn follow(
    data_dir: &Path,
    request: &Request,
    mut progress: impl FnMut(Value) -> io::Result<ControlFlow<()>>,
) -> io::Result<Option<Value>> {
    let unreachable = |error: io::Error| {
        io::Error::other(format!("no server answers in {}: {error}", data_dir.display()))
    };
    let mut socket = net::connect_unix(&data_dir.join(SOCKET)).map_err(unreachable)?;
    let is_quick = matches!(request, Request::Status | Request::Overview { .. });
    socket.set_read_timeout(is_quick.then_some(PATIENCE))?;
    socket
        .write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())
        .map_err(unreachable)?;
    for line in io::BufReader::new(socket).lines() {
        match serde_json::from_str(&line.map_err(unreachable)?)? {
            Line::Progress(value) => {
                if progress(value)?.is_break() {
                    return Ok(None);
                }
            }
            Line::Result(value) => return Ok(Some(value)),
            Line::Error(message) => return Err(io::Error::other(message)),
        }
    }
    Err(unreachable(io::ErrorKind::UnexpectedEof.into()))
}
