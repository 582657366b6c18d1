//! Receives the Forward protocol, from Fluent Bit, Fluentd, Docker and the logger libraries.

mod acks;
mod arrival;
mod connection;
pub(crate) mod decode;
mod opening;
mod security;
mod slicer;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::arrival::Amendments;
use self::security::{Client, Security, User};
use super::sender::SenderKeys;
use super::{
    DEFAULT_MAX_RECORD_SIZE, Door, Gauges, Handover, Input, STREAM_CONNECTION, Started,
    max_connections,
};
use crate::event::Tag;
use crate::intake::Port;
use crate::net::{Address, MaxAge, ProxyProtocol, ServerTls, ServerTlsSettings};
use crate::settings::{Period, Result, Secret, Size, Spanned};

/// Twice Fluentd's largest chunk.
const DEFAULT_MAX_FRAME_SIZE: Size = Size::mib(512);
/// Agents drop their idle connections within minutes.
const DEFAULT_IDLE_TIMEOUT: Period = Period::seconds(3600);
/// Places in a frame are held in 32 bits.
const LARGEST_MAX_FRAME_SIZE: Size = Size::mib(2048);

/// Receives from Fluent Bit, Fluentd, Docker and the logger libraries. See
/// [Inputs](inputs.md#forward).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where it listens. Default: `127.0.0.1:24224`.
    listen: Option<Address>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Turns on the handshake, which `self_hostname`, `users`, `clients` and `allow_anonymous`
    /// need.
    shared_key: Option<Secret>,
    /// The server's name in the handshake. Default: `logweir.` and the host name.
    self_hostname: Option<String>,
    /// With any, senders must be one of them.
    #[serde(default)]
    users: Vec<User>,
    /// The first whose network holds the sender's address gives its key and its users.
    #[serde(default)]
    clients: Vec<Client>,
    /// Whether a sender that matches none of `clients` may connect. Default: `true`.
    allow_anonymous: Option<bool>,
    /// Replaces the sender's tag.
    tag: Option<Tag>,
    /// Goes before the tag, with no dot added.
    tag_prefix: Option<String>,
    /// A field for the sender's address.
    source_address_key: Option<String>,
    /// A field for the sender's name, which is looked up every five minutes. The address stands in
    /// when there is none within two seconds.
    source_hostname_key: Option<String>,
    /// A time within the first second of 1970 is the receive time.
    #[serde(default)]
    zero_time_is_now: bool,
    /// With `false` a connection is half-closed after its first frames, so that a balancer sees the
    /// sender again. Default: `true`.
    keepalive: Option<bool>,
    /// Before and after decompression. A JSON frame may have 16 MiB. A larger one closes its
    /// connection. Default: `512MiB`.
    max_frame_size: Option<Spanned<Size>>,
    /// A frame that is larger on the wire is left out and counted, and gets no ack. Its connection
    /// goes on.
    drop_frames_over: Option<Size>,
    /// A larger frame is logged, and stored.
    warn_of_frames_over: Option<Size>,
    /// A larger record becomes a dead letter. Default: `8MiB`.
    max_record_size: Option<Size>,
    /// Further connections wait to be accepted. [A container](operations.md#in-a-container) can
    /// lower the default. Default: 10,000, and at most 3/8 of the descriptor limit.
    max_connections: Option<NonZeroUsize>,
    /// Ends a connection that sends nothing. Waiting for room in the buffer does not count.
    /// Default: `1h`.
    idle_timeout: Option<Period>,
    /// [Ends a connection](inputs.md#connection-age) within this time, so that a balancer places its
    /// sender anew. Default: `--max-connection-age`, or `off`.
    max_connection_age: Option<MaxAge>,
    /// Each connection must start with a [PROXY header](inputs.md#the-proxy-protocol), which names
    /// its sender. A list has the only networks that may connect. Default: `false`.
    proxy_protocol: Option<ProxyProtocol>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub frame_bytes: usize,
    pub record_bytes: usize,
    /// A larger frame is left out and gets no ack, and its connection goes on.
    pub kept_frame_bytes: usize,
}

impl Limits {
    /// An entry larger than this is never in memory at once.
    fn held_bytes(self) -> usize {
        self.record_bytes.max(4 * super::SLICE_BYTES)
    }
}

/// What the connections of one input share.
struct Protocol {
    tls: Option<ServerTls>,
    security: Option<Security>,
    limits: Limits,
    idle_timeout: Duration,
    door: Door,
    amendments: Arc<Amendments>,
    keepalive: bool,
    /// A larger frame is worth a warning.
    usual_frame_bytes: usize,
}

pub struct Forward {
    listen: Address,
    max_connections: usize,
    protocol: Arc<Protocol>,
}

pub fn build(mut settings: Settings) -> Result<Forward> {
    let frame_size = match settings.max_frame_size.take() {
        Some(size) if size.value.0 > LARGEST_MAX_FRAME_SIZE.0 => {
            return Err(size.span.error("max_frame_size can be 2GiB at most"));
        }
        size => size.map_or(DEFAULT_MAX_FRAME_SIZE, |size| size.value),
    };
    Ok(Forward {
        listen: settings.listen.take().unwrap_or(Address::loopback(24224)),
        max_connections: max_connections(settings.max_connections, STREAM_CONNECTION),
        protocol: Arc::new(Protocol {
            tls: settings.tls.as_ref().map(|tls| ServerTls::new(tls, false)).transpose()?,
            limits: Limits {
                frame_bytes: frame_size.bytes(),
                record_bytes: settings.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE).bytes(),
                kept_frame_bytes: settings.drop_frames_over.map_or(usize::MAX, Size::bytes),
            },
            amendments: Arc::new(Amendments {
                tag: settings.tag.take(),
                tag_prefix: settings.tag_prefix.take().unwrap_or_default(),
                sender_keys: SenderKeys::new(
                    settings.source_address_key.take(),
                    settings.source_hostname_key.take(),
                ),
                zero_time_is_now: settings.zero_time_is_now,
            }),
            keepalive: settings.keepalive != Some(false),
            usual_frame_bytes: settings.warn_of_frames_over.map_or(usize::MAX, Size::bytes),
            idle_timeout: settings.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT).0,
            door: Door::new(settings.max_connection_age, settings.proxy_protocol.take()),
            security: Security::new(settings)?,
        }),
    })
}

impl Input for Forward {
    fn address(&self) -> Option<&Address> {
        Some(&self.listen)
    }

    fn handover(&self) -> Option<Handover> {
        let keys = &[
            "tag",
            "tag_prefix",
            "zero_time_is_now",
            "max_frame_size",
            "max_record_size",
            "drop_frames_over",
            "warn_of_frames_over",
            "max_connections",
            "idle_timeout",
            "self_hostname",
        ];
        Some(Handover { keys, settings: self.protocol.clone() })
    }

    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        self.protocol.security.iter().try_for_each(Security::resolve_hosts)?;
        let listener = port.sockets().listen(&self.listen)?;
        let address = listener.address().clone();
        let heartbeats =
            matches!(address, Address::Tcp(_)).then(|| port.sockets().datagrams(&address));
        let heartbeats = stop.clone().run_until_cancelled_owned(answer_heartbeats(heartbeats));
        let (protocol, gauges) = (self.protocol.clone(), Gauges::new(&port, self.max_connections));
        let serving = listener.serve(self.max_connections, stop.clone(), move |stream, peer| {
            connection::serve(
                stream,
                peer,
                protocol.clone(),
                port.clone(),
                gauges.clone(),
                stop.clone(),
            )
        });
        let task = async move {
            let _heartbeats = AbortOnDropHandle::new(tokio::spawn(heartbeats));
            serving.await;
        };
        Ok(Started { address: Some(address), task: Box::pin(task) })
    }
}

/// Fluentd's `heartbeat_type udp` sends a zero byte to the same port, and expects one back.
async fn answer_heartbeats(socket: Option<io::Result<UdpSocket>>) {
    let socket = match socket {
        Some(Ok(socket)) => socket,
        Some(Err(error)) => {
            return tracing::warn!(%error, advice = "free the UDP port, or give senders `heartbeat_type transport`", "UDP heartbeats will get no answer; records are not affected");
        }
        None => return,
    };
    let mut packet = [0; 2];
    loop {
        // A packet from our own port number could be another server, and the two would echo.
        if let Ok((1, sender)) = socket.recv_from(&mut packet).await
            && packet[0] == 0
            && socket.local_addr().is_ok_and(|own| own.port() != sender.port())
        {
            let _ = socket.send_to(&[0], sender).await;
        }
    }
}
