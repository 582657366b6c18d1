//! Receives records over HTTP, as JSON, MessagePack, forms or text. The path is the tag.

mod cors;
pub(crate) mod decode;
mod head;
mod payload;
pub(crate) mod reply;

use std::num::NonZeroUsize;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use self::cors::Cors;
use self::decode::{Decoder, Envelope, TimeField};
use self::head::HeadFields;
pub(crate) use self::payload::BodyFormat;
use self::reply::{Refusal, Reply, Success};
use super::request::{self, Fault};
use super::service::Service;
use super::{DEFAULT_MAX_RECORD_SIZE, Door};
use crate::codec::text::{ParserSettings, Parsers};
use crate::event::msgpack::MAX_DEPTH;
use crate::event::{FieldPath, Tag, TimeParser, TimeRules, Zone};
use crate::intake::Port;
use crate::net::http::{Request, Response};
use crate::net::{Address, MaxAge, Peer, ProxyProtocol, ServerTlsSettings};
use crate::settings::{Error, Pairs, Period, Result, Secret, Size, Spanned};

/// Receives JSON, MessagePack, forms and text. See [Inputs](inputs.md#http).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where it listens. Default: `127.0.0.1:9880`.
    listen: Option<Address>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Requests that bring records must have `Authorization: Bearer TOKEN`.
    bearer_token: Option<Secret>,
    /// The tag for the path `/`. Default: `http`.
    tag: Option<Tag>,
    /// Goes before that tag or the path's, with no dot added.
    tag_prefix: Option<String>,
    /// A record with text in this field has that as its tag.
    tag_field: Option<FieldPath>,
    /// `auto` goes by the `Content-Type`, and the others disregard it. `text` makes the body the
    /// field `message`. Default: `auto`; `text` with `parsers`.
    body: Option<BodyFormat>,
    /// [Parsers](parsing.md) for the whole body, or with `body: json` for each item. They give the
    /// time.
    parsers: Option<Spanned<Vec<ParserSettings>>>,
    /// For a time in the record. One that does not fit stays a field.
    time: Option<Spanned<TimeSettings>>,
    /// Adds each header, as `HTTP_USER_AGENT`. The input's own token is left out.
    #[serde(default)]
    add_headers: bool,
    /// Adds each of up to 100 parameters, as `QUERY_NAME`.
    #[serde(default)]
    add_query: bool,
    /// A field for the sender's address.
    source_address_key: Option<String>,
    /// The sender's address is the first in `X-Forwarded-For`, where there is one.
    #[serde(default)]
    trust_forwarded_for: bool,
    /// Whether a GET stores the records in its query.
    #[serde(default)]
    store_get: bool,
    /// Takes requests from pages of other origins.
    cors: Option<Spanned<Cors>>,
    /// The status for a stored request, or `image` for a GIF of one pixel.
    #[serde(default)]
    reply: Reply,
    /// Headers for those answers.
    reply_headers: Option<Pairs<Spanned<String>, Spanned<String>>>,
    /// Imported files set it, for that tool's tags, times and statuses.
    quirks: Option<Quirks>,
    /// Before and after decompression. The fields that are added may come to 16 times as much.
    /// [A container](operations.md#in-a-container) can lower the default. Default: `32MiB`.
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "HttpTime")]
struct TimeSettings {
    /// The top-level key with the time. Default: `time`.
    field: Option<String>,
    /// A [time format](parsing.md#time). Default: seconds or ISO 8601.
    format: Option<Spanned<String>>,
    /// For times that state none. Default: `UTC`.
    zone: Zone,
    /// Keep the field.
    keep: bool,
}

/// Whose oddities the input shares, so that an imported file gives what it always did.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Quirks {
    Fluentd,
    FluentBit,
}

struct Endpoint {
    bearer_token: Option<Secret>,
    root_tag: Tag,
    tag_prefix: String,
    head_fields: HeadFields,
    store_get: bool,
    cors: Option<Cors>,
    success: Success,
    decoder: Decoder,
}

pub fn build(settings: Settings) -> Result<Service> {
    let (listen, quirks) = (settings.listen.unwrap_or(Address::loopback(9880)), settings.quirks);
    let body = settings.body.unwrap_or(match settings.parsers {
        Some(_) => BodyFormat::Text,
        None => BodyFormat::Auto,
    });
    let parsers = settings.parsers.map(|parsers| match body {
        BodyFormat::Text | BodyFormat::Json => Parsers::new(parsers.value, MAX_DEPTH),
        _ => Err(parsers.span.error("parsers need `body: text` or `body: json`")),
    });
    let time = match (settings.time, &parsers) {
        (Some(time), Some(_)) => return Err(time.span.error("give the parsers their `time`")),
        (None, _) if parsers.is_some() || quirks == Some(Quirks::FluentBit) => None,
        (time, _) => Some(time.map(|time| time.value).unwrap_or_default().build(quirks)?),
    };
    let decoder = Decoder {
        body,
        parsers: parsers.transpose()?,
        time,
        tag_field: settings.tag_field,
        quirks,
        max_request_bytes: request::size_limit(settings.max_request_size, Size::mib(32))?,
        max_record_bytes: settings.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE).bytes(),
    };
    let endpoint = Arc::new(Endpoint {
        root_tag: settings.tag.map_or_else(|| Tag::new("http"), Ok).map_err(Error::new)?,
        tag_prefix: settings.tag_prefix.unwrap_or_default(),
        head_fields: HeadFields {
            headers: settings.add_headers,
            hides_authorization: settings.bearer_token.is_some(),
            query: settings.add_query,
            address_key: settings.source_address_key,
            trusts_forwarded_for: settings.trust_forwarded_for,
            quirks,
        },
        bearer_token: settings.bearer_token,
        store_get: settings.store_get,
        cors: settings.cors.map(Cors::checked).transpose()?,
        success: Success::new(
            settings.reply,
            settings.reply_headers.map_or(Vec::new(), |pairs| pairs.0),
        )?,
        decoder,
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

impl TimeSettings {
    fn build(self, quirks: Option<Quirks>) -> Result<TimeField> {
        let rules = TimeRules { zone: self.zone, ..TimeRules::default() };
        let parser = match (self.format, quirks) {
            (Some(format), _) => Some(
                TimeParser::new(&format.value, rules).map_err(|cause| format.span.error(cause))?,
            ),
            (None, Some(Quirks::Fluentd)) => None,
            (None, _) => TimeParser::new("iso8601", rules).ok(),
        };
        Ok(TimeField {
            key: self.field.unwrap_or_else(|| "time".to_owned()),
            parser,
            keep: self.keep,
        })
    }
}

async fn respond(request: Request, peer: Peer, endpoint: Arc<Endpoint>, port: Port) -> Response {
    let (head, mut body) = request.into_parts();
    let cors = endpoint.cors.as_ref();
    let has_records =
        || endpoint.store_get && payload::is_in_query(head.uri.query().unwrap_or_default());
    let answer = match head.method {
        // A probe asks nothing of the buffer, and so passes while that is full.
        Method::GET | Method::HEAD if !has_records() => Ok(reply::empty(StatusCode::OK)),
        Method::OPTIONS => {
            cors.and_then(|cors| cors.preflight(&head.headers)).ok_or(Refusal::Origin)
        }
        _ => store(&head, &mut body, &endpoint, &port, peer)
            .await
            .map(|()| endpoint.success.response()),
    };
    let mut response = answer.unwrap_or_else(|refusal| {
        port.report_refusal(refusal.reason(), peer, &refusal);
        refusal.response()
    });
    request::discard(body, &head.headers, endpoint.decoder.max_request_bytes).await;
    cors.inspect(|cors| cors.add_headers(&head.headers, response.headers_mut()));
    response
}

async fn store(
    head: &Parts,
    body: &mut Incoming,
    endpoint: &Arc<Endpoint>,
    port: &Port,
    peer: Peer,
) -> std::result::Result<(), Refusal> {
    if endpoint.cors.as_ref().is_some_and(|cors| !cors.allows(&head.headers)) {
        return Err(Refusal::Origin);
    }
    request::authorize(endpoint.bearer_token.as_ref(), &head.headers)?;
    let (quirks, limit) = (endpoint.decoder.quirks, endpoint.decoder.max_request_bytes);
    let compression = match request::compression(&head.headers) {
        // Senders put a character set there, and Fluentd passes over what it does not know.
        Err(_) if quirks == Some(Quirks::Fluentd) => crate::codec::Compression::None,
        known => known?,
    };
    let tag = head::tag(head.uri.path(), quirks);
    let envelope = Envelope {
        tag: Tag::new(
            &[&endpoint.tag_prefix, tag.as_deref().unwrap_or(&endpoint.root_tag)].concat(),
        )?,
        query: head.uri.query().unwrap_or_default().to_owned(),
        content_type: request::header(&head.headers, CONTENT_TYPE).to_owned(),
        added: endpoint.head_fields.of(head, peer)?,
    };
    let source = request::receive(body, peer, &envelope.tag, limit, port).await?;
    let (endpoint, gate) = (endpoint.clone(), port.under_pressure().then(|| port.clone()));
    let job = port.submit(peer, move |feed| {
        let admits = gate.as_ref().map(|port| |tag: &str| port.admits(peer, tag));
        let (_turn, body) = super::body::unpack(&source, compression, limit)?;
        endpoint.decoder.run(&envelope, &body, admits, feed)
    });
    let (decoded, receipt) = job.await.ok_or(Fault::Unavailable)?;
    decoded?;
    receipt.synced().await;
    Ok(())
}
