//! The HTTP port for Prometheus and probes. It changes nothing and shows no record. The probes
//! keep passing while outputs are down and buffers are full: a restart would help with neither.

use std::io;

use hyper::{Method, StatusCode};
use tokio_util::sync::CancellationToken;

use super::{Desk, Pipeline};
use crate::net::http::{self, Request, Response, response};
use crate::net::{Address, Estate, Listener, Sockets};

const MAX_CONNECTIONS: usize = 256;
const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone)]
struct Running {
    wanted: Address,
    bound: Address,
    sockets: Sockets,
    stop: CancellationToken,
}

#[derive(Default)]
pub struct Endpoints(Vec<Running>);

pub struct Plan(Vec<(Running, Option<Listener>)>);

impl Endpoints {
    pub fn first_address(&self) -> Option<Address> {
        self.0.first().map(|endpoint| endpoint.bound.clone())
    }

    pub fn bequeath(&self, pipeline: &Pipeline, estate: &Estate) {
        let goes = |known: &&Running| !pipeline.http.contains(&known.wanted);
        self.0.iter().filter(goes).for_each(|known| estate.add(&known.sockets));
    }

    pub fn plan(&self, pipeline: &Pipeline, estate: &Estate) -> io::Result<Plan> {
        let plan = |wanted: &Address| {
            if let Some(same) = self.0.iter().find(|known| known.wanted == *wanted) {
                return Ok((same.clone(), None));
            }
            let (sockets, stop) = (estate.heir(""), CancellationToken::new());
            let listener = sockets.listen(wanted)?;
            let bound = listener.address().clone();
            Ok((Running { wanted: wanted.clone(), bound, sockets, stop }, Some(listener)))
        };
        pipeline.http.iter().map(plan).collect::<io::Result<_>>().map(Plan)
    }

    pub fn commit(&mut self, plan: Plan, desk: &Desk) {
        self.0.retain(|known| plan.0.iter().all(|(next, _)| next.wanted != known.wanted));
        self.stop();
        for (endpoint, listener) in plan.0 {
            if let Some(listener) = listener {
                tracing::info!(address = %endpoint.bound, "serving /metrics, /healthz and /readyz");
                tokio::spawn(serve(listener, desk.clone(), endpoint.stop.clone()));
            }
            self.0.push(endpoint);
        }
    }

    /// Requests in hand are still answered.
    pub fn stop(&mut self) {
        for endpoint in self.0.drain(..) {
            endpoint.sockets.relieve();
            endpoint.stop.cancel();
        }
    }
}

async fn serve(listener: Listener, desk: Desk, stop: CancellationToken) {
    let connection = |stream, _| {
        let desk = desk.clone();
        http::serve(stream, http::USUAL_IDLE_TIMEOUT, stop.clone(), move |request| {
            respond(request, desk.clone())
        })
    };
    listener.serve(MAX_CONNECTIONS, stop.clone(), connection).await;
}

async fn respond(request: Request, desk: Desk) -> Response {
    let upkeep = desk.status().upkeep.clone();
    let (metrics, stopping) = (upkeep.metrics.clone(), upkeep.stopping.is_cancelled());
    match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is allowed\n")
        }
        // The longer paths are Fluent Bit's.
        "/metrics" | "/api/v1/metrics/prometheus" | "/api/v2/metrics/prometheus" => {
            match tokio::task::spawn_blocking(move || metrics.render()).await {
                Ok(text) => response(StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(_) => {
                    response(StatusCode::INTERNAL_SERVER_ERROR, TEXT, "cannot render the metrics\n")
                }
            }
        }
        "/readyz" if stopping => response(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n"),
        "/healthz" | "/readyz" | "/api/v1/health" | "/api/v2/health" => {
            response(StatusCode::OK, TEXT, "ok\n")
        }
        "/" => response(
            StatusCode::OK,
            TEXT,
            concat!("logweir ", env!("CARGO_PKG_VERSION"), "\n\n/metrics\n/healthz\n/readyz\n"),
        ),
        _ => response(StatusCode::NOT_FOUND, TEXT, "not found\n"),
    }
}
