//! Sends records to Forward servers: logweir, Fluentd or Fluent Bit.

mod balancer;
mod connection;
mod frames;
mod sink;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use schemars::JsonSchema;
use serde::Deserialize;

use self::balancer::Balancer;
pub use self::connection::{Connection, Dial, KeyWanted, Login, Timeouts};
pub use self::frames::Frame;
use self::frames::Packing;
use self::sink::Sender;
use super::{Compress, Output, OutputContext, Partitions, Sink};
use crate::event::{Batch, Features, MAX_TAG_BYTES, Template};
use crate::metrics::Gauge;
use crate::net::{self, Address, ConnectorTls, Renewing};
use crate::settings::{Error, Node, Period, Result, Secret, Spanned};

/// Sends records to another logweir, a Fluentd or a Fluent Bit. See [its page](forwarding.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Each is an address, or a map.
    #[schemars(with = "Vec<crate::settings::schema::Either<Address, ServerSettings>>")]
    servers: Vec<Node>,
    /// A record is delivered when its ack arrives. Default: `true`.
    ack: Option<bool>,
    /// Turns on the handshake.
    shared_key: Option<Secret>,
    /// For a server that asks for a user in the handshake.
    username: Option<Secret>,
    /// That user's password.
    password: Option<Secret>,
    /// This side's name in the handshake. Default: the host's name.
    self_hostname: Option<String>,
    /// `{}` turns it on with the system's authorities.
    tls: Option<ConnectorTls>,
    /// Fluentd reads `zstd` from 1.19 on.
    #[serde(default)]
    compression: Compress,
    /// The tag to send. Default: the record's.
    #[schemars(with = "Option<Template>")]
    tag: Option<Spanned<String>>,
    /// Cuts times to seconds, for receivers that know no finer time.
    #[serde(default)]
    whole_seconds: bool,
    /// Sends entries' metadata and OTLP groups as Fluent Bit does. Turn it off for a Fluentd, which
    /// drops such entries. Default: `true`.
    metadata: Option<bool>,
    /// Whether a connection is used again. Default: `true`.
    keepalive: Option<bool>,
    /// How long a connection is used again. Default: `60s`.
    max_connection_age: Option<Period>,
    /// For connecting, and for each step of a handshake. Default: `10s`.
    connect_timeout: Option<Period>,
    /// For writing to a server. Default: `60s`.
    send_timeout: Option<Period>,
    /// For an ack to arrive. Default: `190s`.
    ack_timeout: Option<Period>,
    /// How long a server that failed is left alone. Default: `10s`.
    sit_out: Option<Period>,
    /// Tries the addresses of a name in a random order.
    #[serde(default)]
    shuffle_addresses: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ServerSettings {
    /// Where the server listens.
    address: Address,
    /// Its share of the batches. Default: `60`.
    weight: Option<u32>,
    /// It gets batches only while another server sits out.
    #[serde(default)]
    standby: bool,
    /// The name in its certificate. Default: the host of `address`.
    tls_name: Option<String>,
    /// In place of the output's.
    shared_key: Option<Secret>,
    /// In place of the output's.
    username: Option<Secret>,
    /// In place of the output's.
    password: Option<Secret>,
}

struct Server {
    address: Address,
    weight: u32,
    is_standby: bool,
    tls_name: Option<ServerName<'static>>,
    shared_key: Option<Secret>,
    user: Option<(Secret, Option<Secret>)>,
    up: Gauge,
}

impl Server {
    fn new(node: &Node, usual: &Settings, context: &OutputContext<'_>) -> Result<Self> {
        let own: ServerSettings = match node.text() {
            Some(_) => {
                let (weight, standby, tls_name, shared_key, username, password) =
                    Default::default();
                let address = node.parse()?;
                ServerSettings {
                    address,
                    weight,
                    standby,
                    tls_name,
                    shared_key,
                    username,
                    password,
                }
            }
            None => node.parse()?,
        };
        let address = own.address.to_string();
        let tls_name = match (&usual.tls, own.tls_name) {
            (None, None) => None,
            (None, Some(_)) => return Err(node.span.error("`tls_name` needs `tls`")),
            (Some(_), name) => {
                let host = address.rsplit_once(':').map_or("", |(host, _)| host);
                let name = name.unwrap_or_else(|| host.trim_matches(['[', ']']).to_owned());
                let wrong = format!("a certificate cannot be for {name:?}; give `tls_name`");
                Some(ServerName::try_from(name).map_err(|_| node.span.error(wrong))?)
            }
        };
        let shared_key = own.shared_key.or_else(|| usual.shared_key.clone());
        let password = own.password.or_else(|| usual.password.clone());
        let user = match own.username.or_else(|| usual.username.clone()) {
            Some(_) if shared_key.is_none() => {
                return Err(node.span.error("`username` needs `shared_key`"));
            }
            None if password.is_some() => {
                return Err(node.span.error("`password` needs `username`"));
            }
            name => name.map(|name| (name, password)),
        };
        let up = context.metrics.gauge(
            "logweir_forward_server_up",
            "0 while the last try of a server has failed.",
            &[("output", context.name), ("server", &address)],
        );
        let (weight, is_standby) = (own.weight.unwrap_or(60), own.standby);
        Ok(Self { address: own.address, weight, is_standby, tls_name, shared_key, user, up })
    }
}

struct Shared {
    name: String,
    servers: Vec<Server>,
    balancer: Mutex<Balancer>,
    tls: Option<Renewing<Arc<ClientConfig>>>,
    host_name: String,
    shuffles: bool,
    timeouts: Timeouts,
    /// How long a connection is used again, if at all.
    keepalive: Option<Duration>,
    tag: Option<Template>,
    packing: Packing,
}

impl Shared {
    fn dial<'s>(&'s self, server: &'s Server) -> Dial<'s> {
        let user = server
            .user
            .as_ref()
            .map(|(name, password)| (name.expose(), password.as_ref().map_or("", Secret::expose)));
        let login =
            |key: &'s Secret| Login { host_name: &self.host_name, shared_key: key.expose(), user };
        Dial {
            address: &server.address,
            shuffles: self.shuffles,
            tls: self.tls.as_ref().map(Renewing::get).zip(server.tls_name.clone()),
            login: server.shared_key.as_ref().map(login),
            timeouts: self.timeouts,
        }
    }
}

pub struct Forward(Arc<Shared>);

pub fn build(settings: Settings, context: &OutputContext<'_>) -> Result<Forward> {
    let servers = settings.servers.iter().map(|node| Server::new(node, &settings, context));
    let servers = Error::gather(servers)?;
    if servers.iter().all(|server| server.weight == 0) {
        return Err(Error::new("`servers` needs at least one server with a weight above zero"));
    }
    let or = |period: Option<Period>, seconds| period.unwrap_or(Period::seconds(seconds)).0;
    let weights = servers.iter().map(|server| (server.weight, server.is_standby));
    let tls = settings.tls.map(|tls| Renewing::new(move || tls.config().map(Arc::new)));
    let tag = settings.tag.map(|tag| {
        Template::parse(&tag.value, &Features::default()).map_err(|cause| tag.span.error(cause))
    });
    Ok(Forward(Arc::new(Shared {
        name: context.name.to_owned(),
        balancer: Balancer::new(weights, or(settings.sit_out, 10)).into(),
        servers,
        tls: tls.transpose()?,
        host_name: settings.self_hostname.unwrap_or_else(net::host_name),
        shuffles: settings.shuffle_addresses,
        timeouts: Timeouts {
            connect: or(settings.connect_timeout, 10),
            send: or(settings.send_timeout, 60),
            ack: or(settings.ack_timeout, 190),
        },
        keepalive: (settings.keepalive != Some(false)).then(|| or(settings.max_connection_age, 60)),
        tag: tag.transpose()?,
        packing: Packing {
            compression: settings.compression,
            whole_seconds: settings.whole_seconds,
            with_metadata: settings.metadata.unwrap_or(true),
            asks_ack: settings.ack.unwrap_or(true),
        },
    })))
}

impl Output for Forward {
    /// The key is the tag to send under, or empty for the record's own.
    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        keys.push_rendered(self.0.tag.as_ref(), batch, MAX_TAG_BYTES);
    }

    fn open(&self, _: &[u8], _: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        self.0.servers.iter().for_each(|server| server.up.set(1));
        Ok(Box::new(Sender::new(self.0.clone())))
    }
}
