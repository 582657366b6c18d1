//! What comes before a connection's frames: TLS and the handshake.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::Protocol;
use super::acks::send;
use super::connection::SILENCE;
use super::security::Security;
use crate::codec::forward::handshake::{self, Helo, Ping};
use crate::event::msgpack::{Scan, Value};
use crate::net::{Peer, ServerTls, Stream};

/// With that of TLS.
const HANDSHAKE_TIME: Duration = ServerTls::HANDSHAKE_TIME.saturating_add(Duration::from_secs(10));
const MAX_PING_BYTES: usize = 8 << 10;

/// The reason and the cause. `None` is a peer that just left, as probes and heartbeats do.
type Refusal = Option<(&'static str, String)>;

pub async fn open(
    stream: Stream,
    peer: Peer,
    protocol: &Protocol,
    stop: &CancellationToken,
) -> Result<Stream, Refusal> {
    let opening = async {
        let mut stream = ServerTls::secure(protocol.tls.as_ref(), stream)
            .await
            .map_err(|error| crate::net::tls_refusal(&error).map(|cause| ("tls", cause)))?;
        if let Some(security) = &protocol.security {
            shake_hands(&mut stream, peer, security).await?;
        }
        Ok(stream)
    };
    let given_up = async {
        stop.cancelled().await;
        tokio::time::sleep(SILENCE).await;
    };
    tokio::select! {
        opened = tokio::time::timeout(HANDSHAKE_TIME, opening) => opened.unwrap_or_else(|_| Err(Some(("handshake", "the handshake took too long".to_owned())))),
        () = given_up => Err(None),
    }
}

async fn shake_hands(stream: &mut Stream, peer: Peer, security: &Security) -> Result<(), Refusal> {
    let helo = Helo::random();
    send(stream, &helo.encode()).await.map_err(|_| None)?;
    let message = read_ping(stream).await.map_err(|_| None)?;
    let ping = message.as_deref().and_then(|message| Ping::read(Value::trusted(message)));
    let verdict = ping
        .ok_or("the first message is not a PING; the sender needs the shared key")
        .and_then(|ping| security.judge(peer.ip(), &helo, &ping));
    match verdict {
        Ok(pong) => send(stream, &pong).await.map_err(|_| None),
        Err(cause) => {
            let _ = send(stream, &handshake::refuse(cause)).await;
            let _ = stream.shutdown().await;
            Err(Some(("handshake", cause.to_owned())))
        }
    }
}

/// Reads one value and not a byte more, since frames may follow it at once.
async fn read_ping(stream: &mut Stream) -> io::Result<Option<Vec<u8>>> {
    let (mut message, mut scan) = (Vec::new(), Scan::at(0));
    loop {
        let needed = match scan.needs(&message, MAX_PING_BYTES) {
            Ok(Some(needed)) => needed,
            whole => return Ok(whole.ok().map(|_| message)),
        };
        let start = message.len();
        message.resize(needed, 0);
        stream.read_exact(&mut message[start..]).await?;
    }
}
