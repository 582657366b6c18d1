//! Receives messages of text over TCP, TLS, UDP or a Unix socket: the inputs `syslog` and `lines`.
//!
//! Nothing is acked. The messages that arrive together share a job, and a batch for each tag.

mod datagrams;
pub(crate) mod decode;
mod stream;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use self::decode::{Decoder, Priorities, Unmatched};
use super::networks::Network;
use super::sender::SenderKeys;
use super::{
    DEFAULT_MAX_RECORD_SIZE, Door, Gauges, Handover, Input, STREAM_CONNECTION, Started,
    max_connections,
};
use crate::codec::lines::Framing;
use crate::codec::text::{ParserSettings, Parsers};
use crate::event::msgpack::MAX_DEPTH;
use crate::event::{MAX_TAG_BYTES, Tag};
use crate::intake::Port;
use crate::net::{
    Address, DatagramSocket, MaxAge, Peer, ProxyProtocol, ServerTls, ServerTlsSettings,
};
use crate::settings::{Error, FileMode, Period, Result, Size, Spanned};

const DEFAULT_IDLE_TIMEOUT: Period = Period::seconds(3600);
const DEFAULT_RECEIVE_BUFFER: Size = Size::mib(8);
/// After a job this small, more is left to gather.
const SMALL_JOB_BYTES: usize = 64 << 10;
const GATHER_TIME: Duration = Duration::from_millis(10);

/// Receives lines of text. See [Inputs](inputs.md#syslog-and-lines).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LinesSettings")]
pub struct Settings {
    /// Where it listens. Default: `127.0.0.1:5170`; port 5140 for `syslog`.
    listen: Option<Address>,
    /// On a Unix socket: a stream or datagrams. A UDP and a TCP input may share a port.
    /// Default: `tcp`; `udp` for `syslog` without `tls`.
    protocol: Option<Protocol>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// For a Unix socket.
    socket_mode: Option<FileMode>,
    /// The addresses, networks and host names that may send. Default: all.
    #[serde(default)]
    allow: Vec<Network>,
    /// How messages end in a stream. With `octet_count`, one that starts with no count ends at the
    /// delimiter. `newline_or_nul` also ends at a zero byte. Default: `delimiter`; `octet_count`
    /// for `syslog`.
    framing: Option<Framing>,
    /// Ends a message. The last of a connection needs none. Default: a line feed.
    delimiter: Option<Spanned<String>>,
    /// Whether a datagram keeps its line ending.
    #[serde(default)]
    keep_newline: bool,
    /// The records' tag, before any priority. Default: the name of the kind.
    tag: Option<Tag>,
    /// Tried in turn. Without any, a message is the field `message`. Default: none;
    /// `{ syslog: auto }` for `syslog`.
    parsers: Option<Vec<ParserSettings>>,
    /// `parse` and `strip` put it into the tag, and want it in each message. With `strip` the
    /// parsers get only what follows it. Default: `ignore`; `parse` for `syslog`.
    priority: Option<Priorities>,
    /// For a message that no parser matches. `emit` makes a record with the field `unmatched_line`
    /// and the tag `TAG.unmatched`. Blank lines are passed over.
    #[serde(default)]
    unmatched: Unmatched,
    /// A field for the name of the severity.
    severity_key: Option<String>,
    /// A field for the name of the facility.
    facility_key: Option<String>,
    /// A field for the whole message.
    raw_key: Option<String>,
    /// A field for the sender's address.
    source_address_key: Option<String>,
    /// Writes the address as `udp://192.0.2.1:514`.
    #[serde(default)]
    source_address_as_url: bool,
    /// A field for the sender's name, which is looked up every five minutes. The address stands in
    /// when there is none within two seconds.
    source_hostname_key: Option<String>,
    /// For datagrams that wait to be read. Linux grants at most `net.core.rmem_max`.
    /// Default: `8MiB`.
    receive_buffer: Option<Size>,
    /// A larger record becomes a dead letter. Default: `8MiB`.
    max_record_size: Option<Size>,
    /// Further connections wait to be accepted. [A container](operations.md#in-a-container) can
    /// lower the default. Default: 10,000, and at most 3/8 of the descriptor limit.
    max_connections: Option<NonZeroUsize>,
    /// Ends a connection that sends nothing, but only while the input is at `max_connections`.
    /// Default: `1h`.
    idle_timeout: Option<Period>,
    /// [Half-closes a connection](inputs.md#connection-age) within this time, for senders that then
    /// connect again. `--max-connection-age` does not apply. Default: `off`.
    max_connection_age: Option<MaxAge>,
    /// Each connection must start with a [PROXY header](inputs.md#the-proxy-protocol), which names
    /// its sender. A list has the only networks that may connect. Default: `false`.
    proxy_protocol: Option<ProxyProtocol>,
}

/// On a Unix socket they stand for a stream and for datagrams.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Tcp,
    Udp,
}

/// What the tasks of one input share.
struct Receiver {
    decoder: Decoder,
    sender_keys: SenderKeys,
    allow: Vec<Network>,
    tls: Option<ServerTls>,
    framing: Framing,
    delimiter: Vec<u8>,
    keep_newline: bool,
    max_message_bytes: usize,
    idle_timeout: Duration,
    door: Door,
}

pub struct Lines {
    listen: Address,
    protocol: Protocol,
    socket_mode: Option<u32>,
    receive_buffer: usize,
    max_connections: usize,
    receiver: Arc<Receiver>,
}

/// Receives RFC 3164 and RFC 5424 messages. It takes the keys of [`lines`](reference.md#input-lines),
/// with other defaults. See [Inputs](inputs.md#syslog-and-lines).
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SyslogSettings(Settings);

pub fn build_syslog(SyslogSettings(mut settings): SyslogSettings) -> Result<Lines> {
    settings.listen.get_or_insert(Address::loopback(5140));
    settings.protocol.get_or_insert(if settings.tls.is_some() {
        Protocol::Tcp
    } else {
        Protocol::Udp
    });
    if settings.protocol == Some(Protocol::Tcp) {
        settings.framing.get_or_insert(Framing::OctetCount);
    }
    settings.priority.get_or_insert(Priorities::Parse);
    build_with(settings, "syslog", Some(Parsers::syslog()))
}

pub fn build(settings: Settings) -> Result<Lines> {
    build_with(settings, "lines", None)
}

fn build_with(
    settings: Settings,
    usual_tag: &str,
    usual_parsers: Option<Parsers>,
) -> Result<Lines> {
    settings.check()?;
    let tag = settings.tag.map_or_else(|| Tag::new(usual_tag), Ok).map_err(Error::new)?;
    let parsers = settings.parsers.map(|parsers| Parsers::new(parsers, MAX_DEPTH)).transpose()?;
    let framing = settings.framing.unwrap_or(Framing::Delimiter);
    let delimiter = match settings.delimiter {
        Some(text) if !(1..=64).contains(&text.value.len()) || framing == Framing::NewlineOrNul => {
            let message = "a delimiter has 1 to 64 bytes, and `newline_or_nul` takes none";
            return Err(text.span.error(message));
        }
        text => text.map_or(b"\n".into(), |text| text.value.into_bytes()),
    };
    let protocol = settings.protocol.unwrap_or(Protocol::Tcp);
    let scheme = if protocol == Protocol::Tcp { "tcp" } else { "udp" };
    Ok(Lines {
        listen: settings.listen.unwrap_or(Address::loopback(5170)),
        protocol,
        socket_mode: settings.socket_mode.map(|mode| mode.0),
        receive_buffer: settings.receive_buffer.unwrap_or(DEFAULT_RECEIVE_BUFFER).bytes(),
        max_connections: max_connections(settings.max_connections, STREAM_CONNECTION),
        receiver: Arc::new(Receiver {
            decoder: Decoder {
                tag,
                parsers: parsers.or(usual_parsers),
                priorities: settings.priority.unwrap_or(Priorities::Ignore),
                unmatched: settings.unmatched,
                severity_key: settings.severity_key,
                facility_key: settings.facility_key,
                raw_key: settings.raw_key,
            },
            sender_keys: SenderKeys::new(settings.source_address_key, settings.source_hostname_key)
                .with_scheme(settings.source_address_as_url.then_some(scheme)),
            allow: settings.allow,
            door: Door::new(settings.max_connection_age, settings.proxy_protocol),
            tls: settings.tls.as_ref().map(|tls| ServerTls::new(tls, false)).transpose()?,
            framing,
            delimiter,
            keep_newline: settings.keep_newline,
            max_message_bytes: settings
                .max_record_size
                .unwrap_or(DEFAULT_MAX_RECORD_SIZE)
                .bytes()
                .clamp(1, 1 << 30),
            idle_timeout: settings.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT).0,
        }),
    })
}

impl Settings {
    fn check(&self) -> Result<()> {
        let is_udp = self.protocol == Some(Protocol::Udp);
        let has_priority = self.priority.is_some_and(|priority| priority != Priorities::Ignore);
        let faults = [
            (
                is_udp
                    && (self.tls.is_some() || self.framing.is_some() || self.delimiter.is_some()),
                "`tls`, `framing` and `delimiter` need `protocol: tcp`",
            ),
            (
                is_udp && (self.max_connection_age.is_some() || self.proxy_protocol.is_some()),
                "`max_connection_age` and `proxy_protocol` need `protocol: tcp`",
            ),
            (
                !is_udp && (self.keep_newline || self.receive_buffer.is_some()),
                "`keep_newline` and `receive_buffer` need `protocol: udp`",
            ),
            (
                self.socket_mode.is_some() && !matches!(self.listen, Some(Address::Unix(_))),
                "`socket_mode` is for a Unix socket",
            ),
            (
                !has_priority && (self.severity_key.is_some() || self.facility_key.is_some()),
                "`severity_key` and `facility_key` need a `priority` that is not `ignore`",
            ),
            (
                self.tag
                    .as_ref()
                    .is_some_and(|tag| tag.len() + decode::LONGEST_SUFFIX > MAX_TAG_BYTES),
                "the tag leaves no room for the facility and the severity",
            ),
        ];
        faults.iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(Error::new(fault)))
    }
}

impl Receiver {
    /// Reports a sender that it does not let in.
    fn lets_in(&self, peer: Peer, port: &Port) -> bool {
        let is_allowed =
            self.allow.is_empty() || self.allow.iter().any(|network| network.contains(peer.ip()));
        if !is_allowed {
            port.report_refusal("unauthorized", peer, "the address is not allowed");
        }
        is_allowed
    }
}

impl Input for Lines {
    fn address(&self) -> Option<&Address> {
        Some(&self.listen)
    }

    fn takes_datagrams(&self) -> bool {
        self.protocol == Protocol::Udp
    }

    fn handover(&self) -> Option<Handover> {
        let keys = &[
            "tag",
            "parsers",
            "priority",
            "unmatched",
            "severity_key",
            "facility_key",
            "raw_key",
            "max_record_size",
            "max_connections",
            "idle_timeout",
        ];
        (!self.takes_datagrams()).then(|| Handover { keys, settings: self.receiver.clone() })
    }

    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let receiver = self.receiver.clone();
        receiver.allow.iter().try_for_each(Network::resolve)?;
        if self.takes_datagrams() {
            let socket = DatagramSocket::open(port.sockets(), &self.listen, self.receive_buffer)?;
            self.listen.set_mode(self.socket_mode)?;
            let address = Some(socket.address().clone());
            return Ok(Started {
                address,
                task: Box::pin(datagrams::serve(socket, receiver, port, stop)),
            });
        }
        let listener = port.sockets().listen(&self.listen)?;
        self.listen.set_mode(self.socket_mode)?;
        let (address, gauges) =
            (listener.address().clone(), Gauges::new(&port, self.max_connections));
        let serving = listener.serve(self.max_connections, stop.clone(), move |stream, peer| {
            stream::serve(
                stream,
                peer,
                receiver.clone(),
                port.clone(),
                gauges.clone(),
                stop.clone(),
            )
        });
        Ok(Started { address: Some(address), task: Box::pin(serving) })
    }
}
