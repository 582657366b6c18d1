//! A cluster, with what is known about it. An output has one, unless its URLs take their host from
//! the record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use opensearch::http::Method;
use opensearch::http::headers::{CONTENT_TYPE, HeaderName};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::access::Access;
use super::bulk::without_indices;
use super::cluster::{Cluster, Reply};
use super::repair::Knowledge;
use super::reply::{self, Fault};
use super::setup::Progress;
use super::target::{Target, Targets};
use super::urls::{self, NodeUrl};
use crate::metrics::Counter;
use crate::net::http_client::escaped;
use crate::output::{Answer, Cause, Commit, OutputContext, Verdict};
use crate::settings::Result;

/// Host names come from senders, and each has connections. The least recently used makes way.
const MAX_SITES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestCompression {
    #[default]
    None,
    Gzip,
}

/// What is the same in every bulk request.
struct Form {
    query: String,
    compression: RequestCompression,
    index_in_url: bool,
    legacy_type: String,
    duplicates: Counter,
}

pub struct Site {
    pub cluster: Cluster,
    pub knowledge: Knowledge,
    pub setup: Progress,
    /// Elasticsearch before 7 has turned out to be at the other end.
    needs_type: AtomicBool,
    form: Arc<Form>,
}

pub struct Sites {
    urls: Vec<NodeUrl>,
    access: Arc<Access>,
    form: Arc<Form>,
    fixed: Option<Arc<Site>>,
    by_hosts: Mutex<HashMap<String, (Arc<Site>, Instant)>>,
}

impl Sites {
    pub fn new(
        settings: &Settings,
        pipeline: Option<&str>,
        targets: &mut Targets,
        context: &OutputContext<'_>,
    ) -> Result<Self> {
        let urls = urls::parse_all(settings, targets)?;
        if let Some(tls) = &settings.tls
            && urls.iter().any(|node| node.url.scheme() == "http")
        {
            return Err(tls.span.error("`tls` has no effect on an http:// URL; write https://"));
        }
        let access = Arc::new(Access::new(settings)?);
        // Without a timeout of its own, one index with no primary holds the whole reply for 60 s.
        let patience = (access.timeout / 12).min(Duration::from_secs(1)).as_millis();
        let mut query = format!("filter_path={}&timeout={patience}ms", reply::FILTER);
        query.extend(pipeline.map(|name| format!("&pipeline={}", escaped(name))));
        // An id from the record may be another record's too, so its 409 is not sure to be a repeat.
        let duplicates = if settings.id_field.is_some() {
            "logweir_opensearch_id_conflicts_total"
        } else {
            "logweir_opensearch_duplicates_total"
        };
        let help = "Records whose id was already in the index.";
        let form = Arc::new(Form {
            query,
            compression: settings.compression,
            index_in_url: settings.index_in_url,
            legacy_type: settings.legacy_type.clone().unwrap_or_else(|| "_doc".to_owned()),
            duplicates: context.metrics.counter(duplicates, help, &[("output", context.name)]),
        });
        // Made in any case, so that faults in the TLS files show now.
        let cluster = Cluster::new(urls.iter().map(|node| node.url.clone()), &access)?;
        let fixed = urls.iter().all(|node| node.host.is_none()).then(|| Site::new(cluster, &form));
        Ok(Self { urls, access, form, fixed, by_hosts: Mutex::default() })
    }

    pub fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    /// Whether each index needs a request of its own.
    pub fn has_index_in_url(&self) -> bool {
        self.form.index_in_url
    }

    pub fn of(&self, target: Target<'_>) -> std::result::Result<Arc<Site>, Verdict> {
        if let Some(site) = &self.fixed {
            return Ok(site.clone());
        }
        let hosts = self.urls.iter().filter_map(|node| Some(target.get(node.host.as_ref()?)));
        let (hosts, mut sites) = (hosts.collect::<Vec<_>>().join(","), self.by_hosts.lock());
        if let Some((site, used)) = sites.get_mut(&hosts) {
            *used = Instant::now();
            return Ok(site.clone());
        }
        let urls: Vec<_> =
            self.urls.iter().map(|node| node.to(target)).collect::<Option<_>>().ok_or_else(|| {
                let detail = "a placeholder in the host name must give 1 to 63 letters, digits, - or _, and not a bare number";
                Verdict::Reject(Cause::new("bad_host", detail))
            })?;
        let cluster = Cluster::new(urls.into_iter(), &self.access)
            .map_err(|error| Verdict::Park(Cause::new("connection", error)))?;
        if sites.len() >= MAX_SITES {
            let oldest = sites.values().map(|(_, used)| *used).min();
            sites.retain(|_, (_, used)| Some(*used) > oldest);
        }
        let site = Site::new(cluster, &self.form);
        sites.insert(hosts, (site.clone(), Instant::now()));
        Ok(site)
    }
}

impl Site {
    fn new(cluster: Cluster, form: &Arc<Form>) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            knowledge: Knowledge::default(),
            setup: Progress::default(),
            needs_type: AtomicBool::new(false),
            form: form.clone(),
        })
    }

    pub async fn post(&self, request: Bytes, documents: usize) -> Commit {
        let with_type = self.needs_type.load(Ordering::Relaxed);
        let mut reply = self.exchange(&request, with_type).await;
        if !with_type && reply.as_ref().is_ok_and(misses_type) {
            reply = self.exchange(&request, true).await;
            let is_taken = reply.as_ref().is_ok_and(|reply| reply.status.is_success());
            self.needs_type.store(is_taken, Ordering::Relaxed);
        }
        match reply {
            Ok(reply) => {
                // The server may have been upgraded since.
                if reply.status.is_client_error() {
                    self.needs_type.store(false, Ordering::Relaxed);
                }
                let (answer, already_there) = reply::judge(&reply, &request, documents);
                self.form.duplicates.inc_by(already_there);
                Commit { retry_after: reply.retry_after, ..answer.into() }
            }
            Err(cause) => Answer::Failed(cause).into(),
        }
    }

    async fn exchange(
        &self,
        request: &Bytes,
        with_type: bool,
    ) -> std::result::Result<Reply, Cause> {
        let Form { query, compression, index_in_url, legacy_type, .. } = &*self.form;
        let mut body =
            if *index_in_url { without_indices(request).into() } else { request.clone() };
        let mut headers = vec![(CONTENT_TYPE, "application/x-ndjson")];
        if *compression == RequestCompression::Gzip {
            body = crate::output::compression::gzip(&body, 1).into();
            headers.push((HeaderName::from_static("content-encoding"), "gzip"));
        }
        // The path's type holds for all items. It needs an index before it, which each overrides.
        let index = (with_type || *index_in_url).then(|| reply::first_index(request)).flatten();
        let segments = index.iter().chain(with_type.then_some(legacy_type));
        let mut path: String = segments.map(|name| format!("/{}", escaped(name))).collect();
        path.extend(["/_bulk?", query]);
        self.cluster.send(Method::Post, &path, &headers, Some(body)).await
    }
}

fn misses_type(reply: &Reply) -> bool {
    reply.status == 400 && Fault::of(reply).mentions("1: type is missing")
}
