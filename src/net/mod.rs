//! Listeners, TLS, HTTP servers and clients, and backoff.

mod address;
mod age;
mod backoff;
mod bind;
mod datagram;
mod failure;
pub mod http;
pub mod http_client;
pub mod kubernetes;
mod listener;
mod proxy;
mod renewing;
mod sockets;
pub mod tls;

pub use address::{Address, Peer};
pub use age::{Expiry, MaxAge};
pub use backoff::Backoff;
pub use bind::connect_unix;
pub use datagram::DatagramSocket;
pub use failure::{failure_in_words, root_cause};
pub use listener::{Listener, Stream, bind_unix, connection_limit};
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use proxy::read_header as read_proxy_header;
pub use proxy::{ProxyFault, ProxyProtocol, ip_range};
pub use renewing::Renewing;
pub use sockets::{Estate, Sockets};
pub use tls::{ConnectorTls, ServerTls, ServerTlsSettings, tls_refusal};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What `hostname` or `hostname -s` would print. `None` for any other command.
pub fn host_name_by_command(command: &str) -> Option<String> {
    match command {
        "hostname" => Some(host_name()),
        "hostname -s" => host_name().split('.').next().map(str::to_owned),
        _ => None,
    }
}
