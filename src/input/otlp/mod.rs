//! Receives OTLP logs over HTTP.

pub(crate) mod decode;
pub(crate) mod reply;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, EXPECT, HeaderMap, HeaderName};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use self::reply::{Format, Refusal};
use super::{DEFAULT_MAX_CONNECTIONS, DEFAULT_MAX_RECORD_SIZE, Input, Started};
use crate::codec::Compression;
use crate::event::Tag;
use crate::intake::{Arrival, Port, Source};
use crate::net::http::{self, Request, Response};
use crate::net::{Address, Peer, ServerTls, ServerTlsSettings};
use crate::settings::{Error, Period, Result, Secret, Size};

const PATH: &str = "/v1/logs";
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A short wait for room spares the client a retry when the buffer is draining.
const ADMISSION_WAIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    listen: Option<Address>,
    tls: Option<ServerTlsSettings>,
    bearer_token: Option<Secret>,
    tag: Option<Tag>,
    /// The field for a body that is not a map.
    body_key: Option<String>,
    #[serde(default)]
    wrap_maps: bool,
    /// Before and after decompression.
    max_request_size: Option<Size>,
    max_record_size: Option<Size>,
    max_connections: Option<NonZeroUsize>,
    idle_timeout: Option<Period>,
}

pub(crate) struct Endpoint {
    pub tls: Option<ServerTls>,
    pub bearer_token: Option<Secret>,
    pub tag: Tag,
    pub body_key: String,
    pub wrap_maps: bool,
    pub idle_timeout: Duration,
    pub max_request_bytes: usize,
    pub max_record_bytes: usize,
}

pub struct Otlp {
    listen: Address,
    max_connections: usize,
    endpoint: Arc<Endpoint>,
}

pub fn build(settings: Settings) -> Result<Otlp> {
    let max_request_size = settings.max_request_size.unwrap_or(Size::mib(64));
    if max_request_size.0 > Size::mib(1024).0 {
        return Err(Error::new("max_request_size can be 1GiB at most"));
    }
    Ok(Otlp {
        listen: settings.listen.unwrap_or(Address::loopback(4318)),
        max_connections: settings
            .max_connections
            .map_or(DEFAULT_MAX_CONNECTIONS, NonZeroUsize::get),
        endpoint: Arc::new(Endpoint {
            tls: settings.tls.as_ref().map(|tls| ServerTls::new(tls, true)).transpose()?,
            bearer_token: settings.bearer_token,
            tag: settings.tag.map_or_else(|| Tag::new("otlp"), Ok).map_err(Error::new)?,
            wrap_maps: settings.wrap_maps,
            body_key: settings.body_key.unwrap_or_else(|| "log".to_owned()),
            idle_timeout: settings.idle_timeout.map_or(http::USUAL_IDLE_TIMEOUT, |time| time.0),
            max_request_bytes: max_request_size.bytes(),
            max_record_bytes: settings.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE).bytes(),
        }),
    })
}

impl Input for Otlp {
    fn address(&self) -> Option<&Address> {
        Some(&self.listen)
    }

    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let listener = port.sockets().listen(&self.listen)?;
        let (address, endpoint) = (listener.address().clone(), self.endpoint.clone());
        let serving = listener.serve(self.max_connections, stop.clone(), move |stream, peer| {
            let (endpoint, port, stop) = (endpoint.clone(), port.clone(), stop.clone());
            async move {
                match stop
                    .run_until_cancelled(ServerTls::secure(endpoint.tls.as_ref(), stream))
                    .await
                {
                    Some(Ok(stream)) => {
                        http::serve(stream, endpoint.idle_timeout, stop, move |request| {
                            respond(request, peer, endpoint.clone(), port.clone())
                        })
                        .await
                    }
                    Some(Err(error)) => crate::net::tls_refusal(&error)
                        .into_iter()
                        .for_each(|cause| port.report_refusal("tls", peer, cause)),
                    None => {}
                }
            }
        });
        Ok(Started { address: Some(address), task: Box::pin(serving) })
    }
}

async fn respond(request: Request, peer: Peer, endpoint: Arc<Endpoint>, port: Port) -> Response {
    let (head, mut body) = request.into_parts();
    let format = Format::of(header(&head.headers, CONTENT_TYPE));
    let exported = async {
        if head.uri.path() != PATH {
            return Err(Refusal::NotFound);
        }
        if head.method != Method::POST {
            return Err(Refusal::Method);
        }
        endpoint.authorize(&head.headers)?;
        export(
            &mut body,
            format.ok_or(Refusal::ContentType)?,
            compression(&head.headers)?,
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
            // A client that is still sending would see a reset in place of the answer.
            if !head.headers.contains_key(EXPECT)
                && body.size_hint().lower() <= 2 * endpoint.max_request_bytes as u64
            {
                let _ = tokio::time::timeout(Duration::from_secs(5), async {
                    while let Some(Ok(_)) = body.frame().await {}
                })
                .await;
            }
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
    if body.size_hint().lower() > endpoint.max_request_bytes as u64 {
        return Err(Refusal::TooLarge(endpoint.max_request_bytes));
    }
    if !port.admits(&endpoint.tag) {
        tokio::time::timeout(ADMISSION_WAIT, port.admission(&endpoint.tag))
            .await
            .map_err(|_| Refusal::BufferFull)?;
    }
    let source =
        tokio::time::timeout(BODY_TIMEOUT, receive(body, endpoint.max_request_bytes, port))
            .await
            .unwrap_or(Err(Refusal::Incomplete))?;
    let endpoint = endpoint.clone();
    let (rejected, receipt) = port
        .submit(peer, move |feed| decode::run(&source, format, compression, &endpoint, feed))
        .await
        .ok_or(Refusal::Unavailable)?;
    let rejected = rejected?;
    receipt.synced().await;
    Ok(rejected)
}

async fn receive(
    body: &mut Incoming,
    max_bytes: usize,
    port: &Port,
) -> std::result::Result<Source, Refusal> {
    // One more byte, so that seeing the end takes no larger buffer.
    let expected = body.size_hint().lower() as usize + 1;
    let mut stream = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut inbox = port.inbox();
    loop {
        let arrival =
            inbox.read(&mut stream, expected, false).await.map_err(|_| Refusal::Incomplete)?;
        let held = inbox.bytes().len();
        match arrival {
            _ if inbox.spilled() + held > max_bytes => return Err(Refusal::TooLarge(max_bytes)),
            Arrival::Data => {}
            Arrival::Full => inbox.spill(held).await,
            Arrival::End => return Ok(inbox.take(held).await),
        }
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).map_or("", |value| value.to_str().unwrap_or("?"))
}

fn compression(headers: &HeaderMap) -> std::result::Result<Compression, Refusal> {
    match header(headers, CONTENT_ENCODING).to_ascii_lowercase().as_str() {
        "" | "identity" | "none" => Ok(Compression::None),
        "gzip" | "x-gzip" => Ok(Compression::Gzip),
        "zstd" => Ok(Compression::Zstd),
        _ => Err(Refusal::ContentEncoding),
    }
}

impl Endpoint {
    fn authorize(&self, headers: &HeaderMap) -> std::result::Result<(), Refusal> {
        let Some(token) = &self.bearer_token else { return Ok(()) };
        let given = header(headers, AUTHORIZATION)
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let genuine = given.is_some_and(|(_, given)| {
            given.trim().as_bytes().ct_eq(token.expose().as_bytes()).into()
        });
        if genuine { Ok(()) } else { Err(Refusal::Unauthorized) }
    }
}
