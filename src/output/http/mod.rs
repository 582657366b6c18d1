//! Sends records to any HTTP endpoint. docs/http.md says what each reply means.
//!
//! `target` gives each record its URL and headers, which are its partition. `sink` collects the
//! records of each target, `body` writes them, `request` sends them, and `search` finds those that a
//! refusal was meant for.

mod body;
mod request;
mod search;
mod sink;
mod target;

use std::sync::Arc;

use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use self::body::{Body, Framing};
use self::request::{Method, Requests};
use self::sink::HttpSink;
use self::target::{HeaderForms, Targets};
use super::lines::{FormatForms, FormatSettings};
use super::resends::WithoutResends;
use super::{Compress, DocumentShape, Output, OutputContext, Partitions, Sink, TimeFormat, aws};
use crate::event::{Batch, Features, Zone};
use crate::net::ConnectorTls;
use crate::net::http_client::{Endpoint, HttpClient, header_name, parse_url};
use crate::settings::{Error, Node, Pairs, Period, Result, Secret, Spanned};
use crate::stage::StageContext;
use crate::stage::lua::request::{RequestScript, RequestScriptSettings};

/// Sends batches of records to a URL. See [its page](http.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "HttpOutputSettings")]
pub struct Settings {
    /// With `${` in it, or with `time_zone`, it is a [template](http.md#urls-and-headers).
    url: Spanned<Secret>,
    /// Needed for a placeholder in the host: names, or patterns such as `*.logs.example.com`.
    #[serde(default)]
    allowed_hosts: Vec<Spanned<String>>,
    /// The method of each request.
    #[serde(default)]
    method: Method,
    /// Names, each with a template, or with an `env` or a `file` whose text is sent as it is.
    #[schemars(with = "Option<HeaderForms>")]
    headers: Option<Pairs<Spanned<String>, Node>>,
    /// With it, `%Y` and the like in `url` and `headers` are the record's time, and `%%` is `%`.
    time_zone: Option<Zone>,
    /// Those times are rounded down to a multiple of this.
    time_slice: Option<Period>,
    /// How the records of a request [make its body](http.md#bodies). Default: `json_lines`.
    body: Option<Spanned<Framing>>,
    /// Writes each record as a line, and not as a document.
    #[schemars(with = "Option<FormatForms>")]
    format: Option<FormatSettings>,
    /// In place of `body`: [a function](http.md#a-body-from-lua) that builds it.
    lua: Option<RequestScriptSettings>,
    /// The document's field for the record's time. Default: `@timestamp`.
    time_key: Option<String>,
    /// For `time_key`. Default: RFC 3339 with nine digits.
    time_format: Option<TimeFormat>,
    /// A field for the tag.
    tag_key: Option<String>,
    /// A field for the entry's metadata.
    metadata_key: Option<String>,
    /// A field for the record's id, by which a receiver knows a record that is sent again.
    id_key: Option<String>,
    /// A header, such as `Idempotency-Key`, for a digest of the ids of a request's records.
    idempotency_header: Option<Spanned<String>>,
    /// For requests.
    #[serde(default)]
    compression: Compress,
    /// For basic authentication.
    username: Option<Secret>,
    /// That user's password.
    password: Option<Secret>,
    /// In place of `username` and `password`.
    bearer_token: Option<Spanned<Secret>>,
    /// In place of those: signs requests with AWS Signature Version 4.
    aws: Option<Spanned<aws::Settings>>,
    /// For an `https` URL.
    tls: Option<Spanned<ConnectorTls>>,
    /// The URL of an HTTP proxy. Proxy variables are not used.
    proxy: Option<Spanned<Secret>>,
    /// For a request, with its connection and its reply. Default: `60s`.
    timeout: Option<Period>,
    /// For a connection alone. Default: `10s`.
    connect_timeout: Option<Period>,
    /// Further statuses after which a request is sent again.
    #[serde(default)]
    retry_statuses: Vec<Spanned<u16>>,
}

struct Shared {
    targets: Targets,
    body: Body,
    script: Option<RequestScript>,
    requests: Requests,
}

pub struct Http(Arc<Shared>);

pub fn build(mut settings: Settings, context: &OutputContext<'_>) -> Result<Http> {
    if settings.time_slice.is_some() && settings.time_zone.is_none() {
        return Err(Error::new("`time_slice` needs `time_zone`"));
    }
    let features = Features {
        time_zone: settings.time_zone.as_ref().map(|zone| zone.rules().clone()),
        time_slice: settings.time_slice.map(|slice| slice.0),
        ..Features::default()
    };
    let headers = settings.headers.take().map_or_else(Vec::new, |pairs| pairs.0);
    let allowed_hosts = std::mem::take(&mut settings.allowed_hosts);
    let targets = Targets::new(&settings.url, allowed_hosts, headers, &features)?;
    let body = body(&mut settings)?;
    let context = StageContext { name: context.name, metrics: context.metrics };
    let script = settings.lua.take().map(|lua| RequestScript::new(lua, &context)).transpose()?;
    let requests = requests(settings, &targets, &body)?;
    Ok(Http(Arc::new(Shared { targets, body, script, requests })))
}

fn body(settings: &mut Settings) -> Result<Body> {
    let Settings { time_key, tag_key, metadata_key, id_key, time_format, .. } = settings;
    let has_keys = time_format.is_some()
        || [&time_key, &tag_key, &metadata_key, &id_key].iter().any(|key| key.is_some());
    let framing = settings.body.as_ref().map(|framing| framing.value);
    if let Some(framing) = settings.body.as_ref().filter(|_| settings.lua.is_some()) {
        return Err(framing.span.error("give either `body` or `lua`"));
    }
    let is_scripted = settings.lua.is_some();
    if let Some(format) = settings.format.take() {
        if has_keys {
            return Err(format.span.error("`format` makes no document; its `add` adds fields"));
        }
        return Body::of_lines(format, framing, is_scripted);
    }
    if has_keys && framing == Some(Framing::FluentBit) {
        return Err(Error::new("`body: fluent_bit` adds no fields to a record"));
    }
    let shape = DocumentShape {
        time_key: time_key.take().unwrap_or_else(|| DocumentShape::TIME_KEY.to_owned()),
        tag_key: tag_key.take(),
        metadata_key: metadata_key.take(),
        time_format: time_format.take().unwrap_or_default(),
        with_otel: true,
    };
    Ok(Body::of_documents(shape, id_key.take(), framing.unwrap_or_default(), is_scripted))
}

fn requests(settings: Settings, targets: &Targets, body: &Body) -> Result<Requests> {
    let Settings { username, password, bearer_token, aws, .. } = settings;
    let mut headers = targets.fixed_headers().clone();
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(body.content_type()));
    if let Some(name) = settings.compression.name() {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
    }
    let has_user = !targets.sample_url().username().is_empty();
    let ways = [has_user, username.is_some() || bearer_token.is_some(), aws.is_some()];
    if ways.into_iter().filter(|&is_given| is_given).count() > 1 {
        return Err(Error::new(
            "give one of `username`, `bearer_token`, `aws` and a user in `url`",
        ));
    }
    if let Some(status) = settings.retry_statuses.iter().find(|it| !(400..600).contains(&it.value))
    {
        return Err(status.span.error("expected a status from 400 to 599"));
    }
    let endpoint = Endpoint {
        url: targets.sample_url().clone(),
        username,
        password,
        bearer_token,
        headers,
        other_secrets: targets.header_text().map(str::to_owned).collect(),
        tls: settings.tls,
        proxy: settings.proxy.map(|url| parse_url(&url, "http://proxy:3128")).transpose()?,
        timeout: settings.timeout.unwrap_or(Period::seconds(60)).0,
        connect_timeout: Some(settings.connect_timeout.unwrap_or(Period::seconds(10)).0),
    };
    Ok(Requests {
        client: HttpClient::new(endpoint)?,
        method: settings.method,
        compression: settings.compression,
        signer: aws.as_ref().map(aws::Signer::new).transpose()?,
        idempotency_header: settings.idempotency_header.as_ref().map(header_name).transpose()?,
        retry_statuses: settings.retry_statuses.iter().map(|status| status.value).collect(),
        rests: Default::default(),
    })
}

impl Output for Http {
    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        self.0.targets.partition(batch, keys);
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(WithoutResends::new(HttpSink::new(self.0.clone(), runtime.clone()))))
    }
}
