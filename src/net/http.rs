//! Serves HTTP/1.1 and HTTP/2 on one connection.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio_util::sync::CancellationToken;

use super::listener::Duplex;

pub type Request = hyper::Request<hyper::body::Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Also how long a connection may idle between requests. Clients drop theirs sooner, which spares
/// them a request on a connection that is just closing.
const HEADER_TIMEOUT: Duration = Duration::from_secs(150);
const READ_BUFFER_BYTES: usize = 128 << 10;

pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// After `stop`, the requests in hand are answered and the connection ends.
pub fn serve<F>(
    stream: impl Duplex + 'static,
    stop: CancellationToken,
    handle: impl Fn(Request) -> F + Send + 'static,
) -> impl Future<Output = ()> + Send
where
    F: Future<Output = Response> + Send + 'static,
{
    let service = hyper::service::service_fn(move |request| {
        let response = handle(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(READ_BUFFER_BYTES)
        .half_close(true);
    async move {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // A broken connection is the client's to retry, and there is nobody to tell.
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
