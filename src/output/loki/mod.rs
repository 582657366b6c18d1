//! Pushes records to Loki as JSON, with one request for each tenant.
//!
//! Loki has no ids, but keeps one of the lines that share their stream, time and text. So a request
//! can be sent again.

mod labels;
mod push;
mod reply;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use self::labels::Labels;
use self::push::Push;
use super::lines::{FormatForms, FormatSettings, LineFormat};
use super::{Compress, DocumentShape, Output, OutputContext, Pacing, Partitions, Sink, TimeFormat};
use crate::event::{Batch, Features, FieldPath, Template};
use crate::net::ConnectorTls;
use crate::net::http_client::{Endpoint, HttpClient, parse_headers, parse_url};
use crate::settings::{Error, Pairs, Period, Result, Secret, Spanned};

pub const PUSH_PATH: &str = "/loki/api/v1/push";

const MAX_TENANT_BYTES: usize = 150;

/// Pushes records to Loki. See [its page](loki.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Loki's URL. Without a path it gets `/loki/api/v1/push`. Redirects are not followed, and
    /// proxy variables are not used.
    url: Spanned<Secret>,
    /// For `X-Scope-OrgID`. A record whose tenant Loki would not take is a dead letter.
    #[schemars(with = "Option<Template>")]
    tenant: Option<Spanned<String>>,
    /// Names, each with a template. They win over those of `move_to_labels` and `labels_from`.
    labels: Option<Pairs<String, Spanned<String>>>,
    /// Labels' names, each with a [field](configuration.md#field-paths) that leaves the record.
    /// Only text makes a label.
    move_to_labels: Option<Pairs<String, FieldPath>>,
    /// Maps, such as `$.kubernetes.labels`, whose members with text become labels.
    #[serde(default)]
    labels_from: Vec<FieldPath>,
    /// The `job` of a record with no label, which Loki would refuse. Default: `logweir`.
    fallback_job: Option<String>,
    /// Like `labels`, for Loki 3.
    structured_metadata: Option<Pairs<String, Spanned<String>>>,
    /// Like `labels_from`, for Loki 3.
    #[serde(default)]
    structured_metadata_from: Vec<FieldPath>,
    /// Fields to leave out of the line.
    #[serde(default)]
    remove: Vec<FieldPath>,
    /// How a record becomes a line. Default: JSON, with what OTLP says about it under `otel`.
    #[schemars(with = "Option<FormatForms>")]
    format: Option<FormatSettings>,
    /// For basic authentication.
    username: Option<Secret>,
    /// That user's password.
    password: Option<Secret>,
    /// In place of `username` and `password`.
    bearer_token: Option<Spanned<Secret>>,
    /// Further headers.
    headers: Option<Pairs<Spanned<String>, Secret>>,
    /// For an `https` URL.
    tls: Option<Spanned<ConnectorTls>>,
    /// For a request. Default: `60s`.
    timeout: Option<Period>,
    /// For requests. Loki takes no `zstd`.
    #[serde(default)]
    compression: Compress,
}

struct Shared {
    client: HttpClient,
    tenant: Option<Template>,
    labels: Labels,
    /// The labels of a record that has none, which Loki would refuse.
    fallback: Vec<u8>,
    metadata: Labels,
    remove: Vec<FieldPath>,
    format: LineFormat,
    /// For records from OTLP, unless the settings give a format.
    otel_shape: Option<DocumentShape>,
    compression: Compress,
    /// Then the trouble of one tenant must not hold up the others.
    has_many_tenants: bool,
}

pub struct Loki(Arc<Shared>);

pub fn build(settings: Settings, _: &OutputContext<'_>) -> Result<Loki> {
    let mut url = parse_url(&settings.url, "http://loki:3100")?;
    if url.path() == "/" {
        url.set_path(PUSH_PATH);
    }
    if settings.compression == Compress::Zstd {
        return Err(Error::new("Loki takes no zstd; write `compression: gzip`"));
    }
    let has_many_tenants = settings.tenant.as_ref().is_some_and(|it| it.value.contains("${"));
    let tenant = settings.tenant.map(|Spanned { value, span }| {
        let literal_fault = tenant_fault(&value).filter(|_| !has_many_tenants);
        let tenant = Template::parse(&value, &Features::default());
        literal_fault.map_or(tenant, Err).map_err(|cause| span.error(cause))
    });
    let job = settings.fallback_job.as_deref().unwrap_or("logweir");
    Ok(Loki(Arc::new(Shared {
        tenant: tenant.transpose()?,
        labels: Labels::new(settings.move_to_labels, settings.labels_from, settings.labels, true)?,
        fallback: serde_json::json!({ "job": job }).to_string().into(),
        metadata: Labels::new(
            None,
            settings.structured_metadata_from,
            settings.structured_metadata,
            false,
        )?,
        remove: settings.remove,
        otel_shape: settings.format.is_none().then(|| DocumentShape {
            time_key: String::new(),
            tag_key: None,
            metadata_key: None,
            time_format: TimeFormat::None,
            with_otel: true,
        }),
        format: match settings.format {
            Some(format) => LineFormat::new(format, "")?,
            None => LineFormat::json("", &settings.url.span)?,
        },
        compression: settings.compression,
        has_many_tenants,
        client: HttpClient::new(Endpoint {
            url,
            username: settings.username,
            password: settings.password,
            bearer_token: settings.bearer_token,
            headers: parse_headers(settings.headers.as_ref())?,
            other_secrets: Vec::new(),
            tls: settings.tls,
            proxy: None,
            connect_timeout: None,
            timeout: settings.timeout.unwrap_or(Period::seconds(60)).0,
        })?,
    })))
}

/// Why Loki would not take this name. It is never mended, since that could give another tenant's.
fn tenant_fault(name: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!-_.*'()".contains(c);
    let fits = name.len() <= MAX_TENANT_BYTES && !matches!(name, "." | "..");
    (!fits || !name.chars().all(is_allowed)).then(|| {
        format!("{name:?} is not a tenant: up to {MAX_TENANT_BYTES} letters, digits and !-_.*'()")
    })
}

impl Output for Loki {
    fn pacing(&self) -> Pacing {
        Pacing { max_bytes: 1 << 20, ..Pacing::default() }
    }

    /// The key is the tenant, or empty for none.
    fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        // A name that is too long must still be so after the cut, which may take a character.
        keys.push_rendered(self.0.tenant.as_ref(), batch, 2 * MAX_TENANT_BYTES);
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(Push::new(self.0.clone(), runtime.clone())))
    }
}
