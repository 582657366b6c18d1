//! Lets a connection's first request have a query such as `?json={"ping":"pong"}`.
//!
//! curl and Kubernetes' probes send a query as it was written, and `hyper` refuses `"`, `<` and `>`
//! in it. Only `hyper` knows where a later request starts.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, ReadBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeQuery,
    InQuery,
    AfterLine,
}

pub struct LooseQuery<S> {
    stream: S,
    place: Place,
    /// Escaped, and not yet given to the reader.
    ready: Bytes,
}

impl<S> LooseQuery<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, place: Place::BeforeQuery, ready: Bytes::new() }
    }

    /// `None` if nothing in `bytes` needs it.
    fn escape(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (mut escaped, mut copied) = (Vec::new(), 0);
        for (at, byte) in bytes.iter().enumerate() {
            match (self.place, byte) {
                (Place::AfterLine, _) => break,
                (_, b'\n') => self.place = Place::AfterLine,
                (_, b'?') => self.place = Place::InQuery,
                (Place::InQuery, b'"' | b'<' | b'>') => {
                    escaped.extend_from_slice(&bytes[copied..at]);
                    escaped
                        .extend_from_slice(percent_encoding::percent_encode_byte(*byte).as_bytes());
                    copied = at + 1;
                }
                _ => {}
            }
        }
        (copied > 0).then(|| [&escaped, &bytes[copied..]].concat())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for LooseQuery<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ready.is_empty() {
            let start = buffer.filled().len();
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            let Some(escaped) = self.escape(&buffer.filled()[start..]) else {
                return Poll::Ready(Ok(()));
            };
            self.ready = escaped.into();
            buffer.set_filled(start);
        }
        let count = self.ready.len().min(buffer.remaining());
        buffer.put_slice(&self.ready.split_to(count));
        Poll::Ready(Ok(()))
    }
}
