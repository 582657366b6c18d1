//! What the inputs that take connections do before the first record: the PROXY header, and TLS.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::intake::Port;
use crate::metrics::Counter;
use crate::net::{MaxAge, Peer, ProxyFault, ProxyProtocol, ServerTls, Stream, tls_refusal};

/// At a stop: how long each of the two is waited for.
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
        let named = unless_given_up(stop, self.proxy.sender(stream, peer)).await?;
        let report = |fault: &ProxyFault| {
            if *fault != ProxyFault::Left {
                port.report_refusal("proxy", peer, fault);
            }
        };
        named.inspect_err(report).ok()
    }
}

/// Runs the handshake where there is `tls`. `None` is as for [`Door::sender`].
pub async fn secure(
    tls: Option<&ServerTls>,
    stream: Stream,
    peer: Peer,
    port: &Port,
    stop: &CancellationToken,
) -> Option<Stream> {
    let secured = unless_given_up(stop, ServerTls::secure(tls, stream)).await?;
    if let Some(cause) = secured.as_ref().err().and_then(tls_refusal) {
        port.report_refusal("tls", peer, cause);
    }
    secured.ok()
}

/// It is boxed, so that it takes no room in the task of an open connection.
fn unless_given_up<T>(
    stop: &CancellationToken,
    step: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    let given_up = async {
        stop.cancelled().await;
        tokio::time::sleep(SILENCE).await;
    };
    Box::pin(async {
        tokio::select! {
            biased;
            done = step => Some(done),
            () = given_up => None,
        }
    })
}

pub fn aged_connections(port: &Port) -> Counter {
    port.metrics().counter(
        "logweir_input_aged_connections_total",
        "Connections that were ended for max_connection_age.",
        &[("input", port.name())],
    )
}
