//! Receives OTLP logs over HTTP.

pub(crate) mod decode;
pub(crate) mod reply;

use std::num::NonZeroUsize;
use std::sync::Arc;

use hyper::Method;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;

use self::reply::{Format, Refusal};
use super::request::{self, Fault};
use super::service::Service;
use super::{DEFAULT_MAX_RECORD_SIZE, Door};
use crate::codec::Compression;
use crate::event::Tag;
use crate::intake::Port;
use crate::net::http::{Request, Response};
use crate::net::{Address, MaxAge, Peer, ProxyProtocol, ServerTlsSettings};
use crate::settings::{Error, Period, Result, Secret, Size};

const PATH: &str = "/v1/logs";

/// Receives OTLP/HTTP logs. See [Inputs](inputs.md#otlp).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where it listens. Default: `127.0.0.1:4318`.
    listen: Option<Address>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Requests must have `Authorization: Bearer TOKEN`.
    bearer_token: Option<Secret>,
    /// The tag of all records. Default: `otlp`.
    tag: Option<Tag>,
    /// A body that is a map is the record. Any other goes under this key. Default: `log`.
    body_key: Option<String>,
    /// A map goes under `body_key` too.
    #[serde(default)]
    wrap_maps: bool,
    /// Before and after decompression. A worker holds the whole request, and about four times as
    /// much for JSON. [A container](operations.md#in-a-container) can lower the default. Default: `64MiB`.
    max_request_size: Option<Size>,
    /// A larger record becomes a dead letter. Default: `8MiB`.
    max_record_size: Option<Size>,
    /// Further connections wait to be accepted. [A container](operations.md#in-a-container) can
    /// lower the default. Default: 10,000, and at most 3/8 of the descriptor limit.
    max_connections: Option<NonZeroUsize>,
    /// Ends a connection that sends no request. Waiting for room in the buffer does not count.
    /// Default: `150s`.
    idle_timeout: Option<Period>,
    /// [Ends a connection](inputs.md#connection-age) within this time, so that a balancer places its
    /// sender anew. Default: `--max-connection-age`, or `off`.
    max_connection_age: Option<MaxAge>,
    /// Each connection must start with a [PROXY header](inputs.md#the-proxy-protocol), which names
    /// its sender. A list has the only networks that may connect. Default: `false`.
    proxy_protocol: Option<ProxyProtocol>,
}

pub(crate) struct Endpoint {
    pub bearer_token: Option<Secret>,
    pub tag: Tag,
    pub body_key: String,
    pub wrap_maps: bool,
    pub max_request_bytes: usize,
    pub max_record_bytes: usize,
}

pub fn build(settings: Settings) -> Result<Service> {
    let listen = settings.listen.unwrap_or(Address::loopback(4318));
    let endpoint = Arc::new(Endpoint {
        bearer_token: settings.bearer_token,
        tag: settings.tag.map_or_else(|| Tag::new("otlp"), Ok).map_err(Error::new)?,
        wrap_maps: settings.wrap_maps,
        body_key: settings.body_key.unwrap_or_else(|| "log".to_owned()),
        max_request_bytes: request::size_limit(settings.max_request_size, Size::mib(64))?,
        max_record_bytes: settings.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE).bytes(),
    });
    let answer = move |request, peer, port| respond(request, peer, endpoint.clone(), port);
    Service::new(
        listen,
        settings.tls.as_ref(),
        settings.max_connections,
        settings.idle_timeout,
        Door::new(settings.max_connection_age, settings.proxy_protocol),
        answer,
    )
}

async fn respond(request: Request, peer: Peer, endpoint: Arc<Endpoint>, port: Port) -> Response {
    let (head, mut body) = request.into_parts();
    let format = Format::of(request::header(&head.headers, CONTENT_TYPE));
    let exported = async {
        if head.uri.path() != PATH {
            return Err(Refusal::NotFound);
        }
        if head.method != Method::POST {
            return Err(Refusal::Method);
        }
        request::authorize(endpoint.bearer_token.as_ref(), &head.headers)?;
        export(
            &mut body,
            format.ok_or(Refusal::ContentType)?,
            request::compression(&head.headers)?,
            &endpoint,
            &port,
            peer,
        )
        .await
    };
    let format = format.unwrap_or(Format::Json);
    match exported.await {
        Ok(rejected) => format.success(rejected),
        Err(refusal) => {
            port.report_refusal(refusal.reason(), peer, &refusal);
            request::discard(body, &head.headers, endpoint.max_request_bytes).await;
            format.refusal(&refusal)
        }
    }
}

/// Stores a request, and counts the records that became dead letters.
async fn export(
    body: &mut Incoming,
    format: Format,
    compression: Compression,
    endpoint: &Arc<Endpoint>,
    port: &Port,
    peer: Peer,
) -> std::result::Result<u64, Refusal> {
    let source =
        request::receive(body, peer, &endpoint.tag, endpoint.max_request_bytes, port).await?;
    let endpoint = endpoint.clone();
    let (rejected, receipt) = port
        .submit(peer, move |feed| decode::run(&source, format, compression, &endpoint, feed))
        .await
        .ok_or(Fault::Unavailable)?;
    let rejected = rejected?;
    receipt.synced().await;
    Ok(rejected)
}
