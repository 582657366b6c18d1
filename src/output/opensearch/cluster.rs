//! The nodes of a cluster. Requests go to them in turn, and a node that fails sits out for a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use opensearch::http::headers::{HeaderMap, HeaderName, HeaderValue};
use opensearch::http::transport::Transport;
use opensearch::http::{Method, StatusCode, Url};
use parking_lot::Mutex;

use super::access::Access;
use crate::net::http_client::parse_retry_after;
use crate::net::{Renewing, failure_in_words};
use crate::output::Cause;
use crate::settings::Result;

const SIT_OUT: Duration = Duration::from_secs(15);

pub struct Cluster {
    nodes: Vec<Node>,
    turn: AtomicUsize,
    access: Arc<Access>,
}

struct Node {
    /// Scheme, host and port, which are safe to log.
    origin: String,
    transport: Renewing<Transport>,
    failed_at: Mutex<Option<Instant>>,
}

pub struct Reply {
    pub origin: String,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Bytes,
}

impl Cluster {
    pub fn new(urls: impl Iterator<Item = Url>, access: &Arc<Access>) -> Result<Self> {
        let nodes = urls.map(|url| {
            let origin = url.origin().ascii_serialization();
            let access = access.clone();
            let transport = Renewing::new(move || access.transport(&url))?;
            Ok(Node { origin, transport, failed_at: Mutex::new(None) })
        });
        let nodes = nodes.collect::<Result<_>>()?;
        Ok(Self { nodes, turn: AtomicUsize::new(0), access: access.clone() })
    }

    /// The next node in good standing, or else the one whose failure is the longest ago.
    fn pick(&self) -> &Node {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let in_turn =
            self.nodes.iter().cycle().skip(turn % self.nodes.len()).take(self.nodes.len());
        in_turn
            .min_by_key(|node| node.failed_at.lock().filter(|at| at.elapsed() < SIT_OUT))
            .expect("at least one node")
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(HeaderName, &'static str)],
        body: Option<Bytes>,
    ) -> std::result::Result<Reply, Cause> {
        if let Some(signer) = &self.access.signer {
            signer.check().await?;
        }
        let node = self.pick();
        let transport = node.transport.get();
        let headers: HeaderMap = headers
            .iter()
            .map(|(name, value)| (name.clone(), HeaderValue::from_static(value)))
            .collect();
        let exchange = async {
            let response = transport.send(method, path, headers, None::<&()>, body, None).await?;
            let retry_after = response
                .headers()
                .get("retry-after")
                .and_then(|value| parse_retry_after(value.to_str().ok()?));
            Ok::<_, opensearch::Error>(Reply {
                origin: node.origin.clone(),
                status: response.status_code(),
                retry_after,
                body: response.bytes().await?,
            })
        };
        let reply = exchange.await;
        if let (Some(signer), Ok(Reply { status: StatusCode::FORBIDDEN, .. })) =
            (&self.access.signer, &reply)
        {
            signer.doubt().await;
        }
        let healthy = reply.as_ref().is_ok_and(|reply| !reply.status.is_server_error());
        *node.failed_at.lock() = (!healthy).then(Instant::now);
        if !healthy {
            node.transport.note_failure();
        }
        reply.map_err(|error| {
            Cause::new(
                if error.is_timeout() { Cause::TIMEOUT } else { "connection" },
                format!("{}: {}", node.origin, failure_in_words(&error)),
            )
        })
    }
}
