//! The HTTP port for Prometheus and probes. It changes nothing and shows no record. The probes
//! keep passing while outputs are down and buffers are full: a restart would help with neither.

use hyper::{Method, StatusCode};
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::net::Listener;
use crate::net::http::{self, Request, Response, response};

const MAX_CONNECTIONS: usize = 256;
const TEXT: &str = "text/plain; charset=utf-8";

pub async fn serve(listener: Listener, metrics: Metrics, stopping: CancellationToken) {
    let never = CancellationToken::new();
    let connection = |stream, _| {
        let (metrics, stopping) = (metrics.clone(), stopping.clone());
        http::serve(stream, http::USUAL_IDLE_TIMEOUT, never.clone(), move |request| {
            respond(request, metrics.clone(), stopping.is_cancelled())
        })
    };
    listener.serve(MAX_CONNECTIONS, never.clone(), connection).await;
}

async fn respond(request: Request, metrics: Metrics, stopping: bool) -> Response {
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
