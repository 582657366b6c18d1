//! The HTTP ports. They show no record, and only Fluentd's `rpc` changes anything. The probes keep
//! passing while outputs are down and buffers are full: a restart would help with neither.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_ENCODING, HeaderValue};
use hyper::{Method, StatusCode};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::fluentd::{agent, rpc};
use super::status::Status;
use super::{Desk, Pipeline, status_page};
use crate::metrics::Reader;
use crate::net::http::{self, Request, Response, response};
use crate::net::{Address, Estate, Listener, ServerTls, Sockets};
use crate::output::Compress;
use crate::settings::{Node, Origin, Result};

const MAX_CONNECTIONS: usize = 256;
/// For the answer to a request that has stopped the server.
const LAST_ANSWERS: Duration = Duration::from_millis(500);
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";

/// A port, as it was configured.
pub struct Site {
    kind: &'static str,
    pub listen: Address,
    tls: Option<ServerTls>,
    pub pages: Pages,
    /// It stands for one of Fluentd's further workers. The first reports on everything, so it has
    /// no series and no plugins, and it gives way to whatever else wants its port.
    pub is_spare: bool,
    origin: Option<Origin>,
}

pub enum Pages {
    /// And the probes. `paths` come besides the usual ones.
    Metrics {
        paths: Vec<String>,
        gzip: bool,
    },
    Agent(agent::Shown),
    Rpc {
        get_dump: bool,
    },
}

impl Site {
    pub fn plain(listen: Address) -> Self {
        let pages = Pages::Metrics { paths: Vec::new(), gzip: false };
        Self { kind: "http", listen, tls: None, pages, is_spare: false, origin: None }
    }

    pub fn of(
        kind: &'static str,
        settings: &Node,
        is_spare: bool,
        build: impl FnOnce() -> Result<(Address, Option<ServerTls>, Pages)>,
    ) -> Result<Self> {
        let ((listen, tls, pages), origin) =
            Origin::trace(kind, settings, build).map_err(|error| error.at(&settings.span))?;
        Ok(Self { kind, listen, tls, pages, is_spare, origin: Some(origin) })
    }

    pub fn has_metrics(&self) -> bool {
        matches!(self.pages, Pages::Metrics { .. }) && !self.is_spare
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.listen, &self.origin) == (&other.listen, &other.origin)
    }
}

#[derive(Clone)]
struct Running {
    site: Arc<Site>,
    bound: Address,
    sockets: Sockets,
    stop: CancellationToken,
}

#[derive(Default)]
pub struct Endpoints {
    running: Vec<Running>,
    tasks: TaskTracker,
}

pub struct Plan(Vec<(Running, Option<Listener>)>);

impl Endpoints {
    /// The first that serves the metrics.
    pub fn metrics_address(&self) -> Option<Address> {
        Some(self.running.iter().find(|known| known.site.has_metrics())?.bound.clone())
    }

    pub fn addresses(&self) -> Vec<(String, Address)> {
        let needed = self.running.iter().filter(|known| !known.site.is_spare);
        needed.map(|known| (known.site.kind.to_owned(), known.bound.clone())).collect()
    }

    pub fn bequeath(&self, pipeline: &Pipeline, estate: &Estate) {
        let goes = |known: &&Running| !pipeline.sites.iter().any(|site| site.is_same(&known.site));
        self.running.iter().filter(goes).for_each(|known| estate.add(&known.sockets));
    }

    pub fn plan(&self, pipeline: &Pipeline, estate: &Estate) -> io::Result<Plan> {
        let mut known = self.running.clone();
        let mut plan = |site: &Arc<Site>| {
            if let Some(same) = known.iter().position(|known| known.site.is_same(site)) {
                return Ok((known.remove(same), None));
            }
            // No input can have this name.
            let sockets = estate.heir(&format!("/{}", site.kind));
            let listener = sockets.listen(&site.listen)?;
            let (bound, stop) = (listener.address().clone(), CancellationToken::new());
            Ok((Running { site: site.clone(), bound, sockets, stop }, Some(listener)))
        };
        let (spare, needed): (Vec<_>, Vec<_>) =
            pipeline.sites.iter().partition(|site| site.is_spare);
        let mut planned = needed.into_iter().map(&mut plan).collect::<io::Result<Vec<_>>>()?;
        let warn = |error: &io::Error| tracing::warn!(%error, advice = "free the port, if something scrapes it", "a spare port stays closed; records are not affected");
        planned.extend(spare.into_iter().filter_map(|site| plan(site).inspect_err(warn).ok()));
        Ok(Plan(planned))
    }

    pub fn commit(&mut self, plan: Plan, desk: &Desk) {
        self.running
            .retain(|known| plan.0.iter().all(|(next, _)| !Arc::ptr_eq(&next.site, &known.site)));
        self.close();
        for (endpoint, listener) in plan.0 {
            if let Some(listener) = listener {
                let what = match endpoint.site.pages {
                    _ if endpoint.site.is_spare => "empty pages for a further worker",
                    Pages::Metrics { .. } => "the status page, /metrics, /healthz and /readyz",
                    Pages::Agent(_) => "/api/plugins.json",
                    Pages::Rpc { .. } => "Fluentd's RPC",
                };
                tracing::info!(address = %endpoint.bound, what, "serving");
                self.tasks.spawn(serve(
                    listener,
                    endpoint.site.clone(),
                    desk.clone(),
                    endpoint.stop.clone(),
                ));
            }
            self.running.push(endpoint);
        }
    }

    /// Requests in hand are still answered.
    fn close(&mut self) {
        for endpoint in self.running.drain(..) {
            endpoint.sockets.relieve();
            endpoint.stop.cancel();
        }
    }

    pub async fn stop(&mut self) {
        self.close();
        self.tasks.close();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.tasks.wait()).await;
    }
}

async fn serve(listener: Listener, site: Arc<Site>, desk: Desk, stop: CancellationToken) {
    let connection = |stream, _| {
        let (site, desk, stop) = (site.clone(), desk.clone(), stop.clone());
        async move {
            if let Ok(stream) = ServerTls::secure(site.tls.as_ref(), stream).await {
                let respond = move |request| respond(request, site.clone(), desk.clone());
                http::serve(stream, http::USUAL_IDLE_TIMEOUT, stop, respond).await;
            }
        }
    };
    listener.serve(MAX_CONNECTIONS, stop.clone(), connection).await;
}

async fn respond(request: Request, site: Arc<Site>, desk: Desk) -> Response {
    let (method, uri, status) = (request.method(), request.uri().clone(), desk.status());
    let reads = matches!(*method, Method::GET | Method::HEAD);
    let (paths, gzip) = match site.pages {
        Pages::Rpc { get_dump } if reads || matches!(*method, Method::POST | Method::PUT) => {
            return rpc::respond(uri.path(), get_dump, &desk).await;
        }
        Pages::Agent(shown) if reads => {
            let page = move || {
                let query = uri.query().unwrap_or_default();
                agent::respond(uri.path(), query, shown, site.is_spare, &status)
            };
            return off_the_network(page).await;
        }
        Pages::Metrics { ref paths, gzip } if reads => (paths, gzip),
        _ => return response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "this method is not allowed\n"),
    };
    let is_scrape = request.headers().contains_key("x-prometheus-scrape-timeout-seconds");
    let reader = if is_scrape { Reader::Prometheus } else { Reader::Other };
    // The longer paths are Fluent Bit's.
    let usual = ["/metrics", "/api/v1/metrics/prometheus", "/api/v2/metrics/prometheus"];
    match uri.path() {
        path if usual.contains(&path) || paths.iter().any(|known| known == path) => {
            match site.is_spare {
                true => response(StatusCode::OK, prometheus::TEXT_FORMAT, ""),
                false => off_the_network(move || metrics(&status, reader, gzip)).await,
            }
        }
        "/readyz" if status.upkeep.stopping.is_cancelled() => {
            response(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n")
        }
        "/readyz" if !desk.started.is_cancelled() => {
            response(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n")
        }
        "/healthz" | "/readyz" | "/api/v1/health" | "/api/v2/health" => {
            response(StatusCode::OK, TEXT, "ok\n")
        }
        _ if site.is_spare => not_found(),
        status_page::FIGURES => off_the_network(move || status_page::figures(&status)).await,
        path => status_page::file(path).unwrap_or_else(not_found),
    }
}

pub fn not_found() -> Response {
    response(StatusCode::NOT_FOUND, TEXT, "not found\n")
}

async fn off_the_network(page: impl FnOnce() -> Response + Send + 'static) -> Response {
    let failed = |_| response(StatusCode::INTERNAL_SERVER_ERROR, TEXT, "cannot render the page\n");
    tokio::task::spawn_blocking(page).await.unwrap_or_else(failed)
}

fn metrics(status: &Status, reader: Reader, gzip: bool) -> Response {
    let mut text = status.upkeep.metrics.render(reader);
    status.monitor.render(&status.upkeep, &mut text);
    if !gzip {
        return response(StatusCode::OK, prometheus::TEXT_FORMAT, text);
    }
    let packed = Compress::Gzip.encode(text.into());
    let mut page = response(StatusCode::OK, prometheus::TEXT_FORMAT, packed);
    page.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    page
}
