//! Serves HTTP/1.1 and HTTP/2 on one connection.

mod loose_query;
mod small_reads;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::sync::{Semaphore, watch};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use self::loose_query::LooseQuery;
use self::small_reads::SmallReads;
use super::Expiry;
use super::listener::Duplex;
use crate::metrics::Counter;
use crate::resources::Resources;

pub type Request = hyper::Request<hyper::body::Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Clients drop an idle connection sooner, which spares them a request on one that is just closing.
pub const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(150);
/// For the last answer to leave, and an HTTP/2 client to confirm the end.
const FAREWELL: Duration = Duration::from_secs(3);
/// A connection that is new at a stop gets this long for its request. Clients retry only on one
/// that they have used before.
const FIRST_REQUEST: Duration = Duration::from_secs(1);
const READ_BUFFER_BYTES: usize = 128 << 10;
/// What HTTP/2 lets a client send before it has heard of any other window.
const SMALL_WINDOW: u32 = 65_535;

/// A few connections may fill that buffer, and have `hyper`'s window of 1 MiB. Where there are
/// more, none needs to be that fast.
static ROOMY: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(Resources::of_this_process().roomy_connections()));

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

/// After `stop`, the requests in hand are answered and the connection ends. So it does after
/// `idle_timeout` without a request, however many bytes arrive.
pub fn serve<F>(
    stream: impl Duplex + 'static,
    idle_timeout: Duration,
    stop: CancellationToken,
    handle: impl Fn(Request) -> F + Send + 'static,
) -> impl Future<Output = ()> + Send
where
    F: Future<Output = Response> + Send + 'static,
{
    serve_until(stream, idle_timeout, None, stop, handle)
}

/// Like [`serve`], but at its expiry the connection ends too, and is counted.
///
/// HTTP/2 can say so at any time. HTTP/1 says so in an answer, since closing an idle connection
/// could cross a request.
pub fn serve_until<F>(
    stream: impl Duplex + 'static,
    idle_timeout: Duration,
    ageing: Option<(Expiry, Counter)>,
    stop: CancellationToken,
    handle: impl Fn(Request) -> F + Send + 'static,
) -> impl Future<Output = ()> + Send
where
    F: Future<Output = Response> + Send + 'static,
{
    let is_http2 = CancellationToken::new();
    let expired = {
        let (ageing, is_http2) = (ageing.clone(), is_http2.clone());
        async move {
            Expiry::until_due(ageing.as_ref().map(|(expiry, _)| *expiry)).await;
            is_http2.cancelled().await;
            ageing.inspect(|(_, aged)| aged.inc());
        }
    };
    let (counter, mut in_hand) = watch::channel(0);
    let mut first_request = in_hand.clone();
    let stopped = async move {
        stop.cancelled().await;
        let _ = tokio::time::timeout(FIRST_REQUEST, first_request.changed()).await;
    };
    let service = hyper::service::service_fn(move |request: Request| {
        let ageing = ageing.clone().filter(|_| request.version() < Version::HTTP_2);
        if request.version() == Version::HTTP_2 {
            is_http2.cancel();
        }
        let (counted, response) = (InHand::new(&counter), handle(request));
        async move {
            let _counted = counted;
            let mut response = response.await;
            if let Some((_, aged)) = ageing.filter(|(expiry, _)| expiry.is_due()) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                aged.inc();
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(READ_BUFFER_BYTES).half_close(true);
    let room = ROOMY.try_acquire().ok();
    let (input, output) = tokio::io::split(stream);
    let input = if room.is_some() {
        Either::Left(input)
    } else {
        builder
            .http2()
            .initial_connection_window_size(SMALL_WINDOW)
            .initial_stream_window_size(SMALL_WINDOW);
        Either::Right(SmallReads(input))
    };
    let stream = tokio::io::join(LooseQuery::new(input), output);
    async move {
        let _room = room;
        // A broken connection is the client's to retry, and there is nobody to tell.
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            () = stopped => {}
            () = expired => {}
            () = idle_for(idle_timeout, &mut in_hand) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = idle_for(FAREWELL, &mut in_hand) => {}
        }
    }
}

/// Counts a request for as long as it lives.
struct InHand(watch::Sender<usize>);

impl InHand {
    fn new(counter: &watch::Sender<usize>) -> Self {
        counter.send_modify(|count| *count += 1);
        Self(counter.clone())
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

async fn idle_for(time: Duration, in_hand: &mut watch::Receiver<usize>) {
    while in_hand.wait_for(|&count| count == 0).await.is_ok()
        && tokio::time::timeout(time, in_hand.changed()).await.is_ok_and(|changed| changed.is_ok())
    {
    }
}
