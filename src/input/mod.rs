//! The contract of an input, and the built-in ones.

mod body;
mod consumer;
mod door;
pub mod forward;
mod gauges;
pub mod generate;
pub mod http;
pub mod kubernetes_events;
pub mod lines;
mod networks;
pub mod otlp;
pub mod own_log;
mod own_records;
mod position_file;
mod records;
pub mod request;
mod sender;
mod service;
pub mod tail;

use std::num::NonZeroUsize;
use std::pin::Pin;

pub(crate) use consumer::Consumer;
pub use door::Door;
use gauges::Gauges;
pub(crate) use own_records::submit_own;
use tokio_util::sync::CancellationToken;

use crate::intake::{InputSettings, Port};
use crate::net::Address;
use crate::resources::Resources;
use crate::settings::Size;

/// Above this a record becomes a dead letter. OpenSearch's smallest hosted sizes take 10 MB.
const DEFAULT_MAX_RECORD_SIZE: Size = Size::mib(8);
/// What a busy connection with TLS takes, in KiB.
const STREAM_CONNECTION: usize = 32;
const HTTP_CONNECTION: usize = 160;
/// Large frames and requests are routed in slices of this size.
const SLICE_BYTES: usize = 1 << 20;

/// The setting `max_connections`, for connections of this size.
fn max_connections(given: Option<NonZeroUsize>, kib: usize) -> usize {
    given.map_or_else(|| Resources::of_this_process().connections(kib), NonZeroUsize::get)
}

/// An input as it was configured. It opens nothing until [`Input::start`].
pub trait Input: Send + Sync {
    /// Where it will listen, if it does.
    fn address(&self) -> Option<&Address> {
        None
    }

    /// Such an input may have the port number of one that takes connections.
    fn takes_datagrams(&self) -> bool {
        false
    }

    /// In words, what it holds under this name that no other input may, apart from its address.
    fn exclusive_claim(&self, _name: &str) -> Option<String> {
        None
    }

    /// `None` if any change of its settings must end its open connections.
    fn handover(&self) -> Option<Handover> {
        None
    }

    /// Without a handover: whether open connections stay when only its TLS files have changed.
    fn outlasts_certificates(&self) -> bool {
        false
    }

    /// Starts listening, on sockets that it gets from [`Port::sockets`]. After `stop`, the input
    /// stores what senders have written, and ends. If a reload fails, the task is dropped unstarted.
    fn start(&self, port: Port, stop: CancellationToken) -> std::io::Result<Started>;
}

/// How open connections outlast a reload that changes their input.
pub struct Handover {
    /// The settings that may change. Connections end if any other does.
    pub keys: &'static [&'static str],
    /// What they get from [`Feed::settings`](crate::intake::Feed::settings) from then on.
    pub settings: InputSettings,
}

pub struct Started {
    pub address: Option<Address>,
    /// The input's work, for the server to run.
    pub task: Pin<Box<dyn Future<Output = ()> + Send>>,
}
