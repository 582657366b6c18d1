//! The connections of an input that answers HTTP requests.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Door, HTTP_CONNECTION, Input, Started, door};
use crate::intake::Port;
use crate::metrics::Counter;
use crate::net::http::{self, Request, Response};
use crate::net::{Address, Peer, ServerTls, ServerTlsSettings, Stream};
use crate::settings::{Period, Result};

type Respond = dyn Fn(Request, Peer, Port) -> BoxFuture<'static, Response> + Send + Sync;

pub struct Service {
    listen: Address,
    max_connections: usize,
    protocol: Arc<Protocol>,
}

/// What the connections of one input share.
struct Protocol {
    tls: Option<ServerTls>,
    idle_timeout: Duration,
    door: Door,
    respond: Box<Respond>,
}

impl Service {
    pub fn new<F: Future<Output = Response> + Send + 'static>(
        listen: Address,
        tls: Option<&ServerTlsSettings>,
        max_connections: Option<NonZeroUsize>,
        idle_timeout: Option<Period>,
        door: Door,
        respond: impl Fn(Request, Peer, Port) -> F + Send + Sync + 'static,
    ) -> Result<Self> {
        let protocol = Arc::new(Protocol {
            tls: tls.map(|tls| ServerTls::new(tls, true)).transpose()?,
            idle_timeout: idle_timeout.map_or(http::USUAL_IDLE_TIMEOUT, |time| time.0),
            door,
            respond: Box::new(move |request, peer, port| Box::pin(respond(request, peer, port))),
        });
        let max_connections = super::max_connections(max_connections, HTTP_CONNECTION);
        Ok(Self { listen, max_connections, protocol })
    }
}

impl Input for Service {
    fn address(&self) -> Option<&Address> {
        Some(&self.listen)
    }

    fn outlasts_certificates(&self) -> bool {
        true
    }

    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let (protocol, aged) = (self.protocol.clone(), door::aged_connections(&port));
        let listener = port.sockets().listen(&self.listen)?;
        let address = Some(listener.address().clone());
        let serving = listener.serve(self.max_connections, stop.clone(), move |stream, peer| {
            serve(stream, peer, protocol.clone(), port.clone(), aged.clone(), stop.clone())
        });
        Ok(Started { address, task: Box::pin(serving) })
    }
}

async fn serve(
    mut stream: Stream,
    peer: Peer,
    protocol: Arc<Protocol>,
    port: Port,
    aged: Counter,
    stop: CancellationToken,
) {
    let ageing = protocol.door.max_age.expiry().map(|expiry| (expiry, aged));
    let Some(peer) = protocol.door.sender(&mut stream, peer, &port, &stop).await else { return };
    let secured = door::secure(protocol.tls.as_ref(), stream, peer, &port, &stop);
    let Some(stream) = secured.await else { return };
    let idle_timeout = protocol.idle_timeout;
    let handle = move |request| (protocol.respond)(request, peer, port.clone());
    http::serve_until(stream, idle_timeout, ageing, stop, handle).await;
}
