//! Pushes records to Loki as JSON, with one request for each tenant.
//!
//! Loki has no ids, but keeps one of the lines that share their stream, time and text. So a request
//! can be sent again.

mod labels;
mod push;
mod reply;

use std::sync::Arc;

use serde::Deserialize;

use self::labels::Labels;
use self::push::Push;
use super::lines::{FormatSettings, LineFormat};
use super::{Compress, Output, OutputContext, Pacing, Partitions, Sink};
use crate::event::{Batch, Features, FieldPath, Template};
use crate::net::ConnectorTls;
use crate::net::http_client::{Endpoint, HttpClient, parse_url};
use crate::settings::{Error, Pairs, Period, Result, Secret, Spanned};

pub const PUSH_PATH: &str = "/loki/api/v1/push";

const MAX_TENANT_BYTES: usize = 150;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    url: Spanned<Secret>,
    tenant: Option<Spanned<String>>,
    labels: Option<Pairs<String, Spanned<String>>>,
    move_to_labels: Option<Pairs<String, FieldPath>>,
    #[serde(default)]
    labels_from: Vec<FieldPath>,
    fallback_job: Option<String>,
    structured_metadata: Option<Pairs<String, Spanned<String>>>,
    #[serde(default)]
    structured_metadata_from: Vec<FieldPath>,
    #[serde(default)]
    remove: Vec<FieldPath>,
    format: Option<FormatSettings>,
    username: Option<Secret>,
    password: Option<Secret>,
    bearer_token: Option<Spanned<Secret>>,
    headers: Option<Pairs<Spanned<String>, Secret>>,
    tls: Option<Spanned<ConnectorTls>>,
    timeout: Option<Period>,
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
            headers: settings.headers,
            tls: settings.tls,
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
        let Some(tenant) = &self.0.tenant else { return keys.push("", batch.len()) };
        let (mut renderer, mut tenant) = (tenant.renderer(), String::new());
        for record in batch.records() {
            tenant.clear();
            renderer.render(record, record.entry.time, None, &mut tenant);
            keys.push(&tenant[..tenant.ceil_char_boundary(MAX_TENANT_BYTES + 1)], 1);
        }
    }

    fn open(&self, _: &[u8], runtime: &tokio::runtime::Handle) -> std::io::Result<Box<dyn Sink>> {
        Ok(Box::new(Push::new(self.0.clone(), runtime.clone())))
    }
}
