//! What the inputs that take connections do about a balancer before them.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::intake::Port;
use crate::metrics::Counter;
use crate::net::{MaxAge, Peer, ProxyFault, ProxyProtocol, Stream};

/// At a stop: how long a new connection's PROXY header is waited for.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Door {
    pub max_age: MaxAge,
    pub proxy: ProxyProtocol,
}

impl Door {
    pub fn new(max_age: Option<MaxAge>, proxy: Option<ProxyProtocol>) -> Self {
        Self { max_age: max_age.unwrap_or_default(), proxy: proxy.unwrap_or_default() }
    }

    /// Who sends on a new connection. `None` if it is to be closed, which has been reported.
    pub async fn sender(
        &self,
        stream: &mut Stream,
        peer: Peer,
        port: &Port,
        stop: &CancellationToken,
    ) -> Option<Peer> {
        if self.proxy.is_off() {
            return Some(peer);
        }
        let given_up = async {
            stop.cancelled().await;
            tokio::time::sleep(SILENCE).await;
        };
        let named = Box::pin(async {
            tokio::select! {
                biased;
                named = self.proxy.sender(stream, peer) => named,
                () = given_up => Err(ProxyFault::Left),
            }
        });
        let report = |fault: &ProxyFault| {
            if *fault != ProxyFault::Left {
                port.report_refusal("proxy", peer, fault);
            }
        };
        named.await.inspect_err(report).ok()
    }
}

pub fn aged_connections(port: &Port) -> Counter {
    port.metrics().counter(
        "logweir_input_aged_connections_total",
        "Connections that were ended for max_connection_age.",
        &[("input", port.name())],
    )
}
