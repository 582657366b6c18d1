//! Listeners, TLS, HTTP serving and backoff.

mod age;
mod backoff;
mod certificate;
mod client_trust;
mod datagram;
mod encrypted_key;
pub mod http;
pub mod http_client;
pub mod kubernetes;
mod listener;
mod loose_query;
mod proxy;
mod renewing;
mod small_reads;
mod sockets;
mod tls;
mod tls_client;
mod tls_failure;
pub(crate) mod x509;

pub use age::{Expiry, MaxAge};
pub use backoff::Backoff;
pub use datagram::DatagramSocket;
pub use listener::{Address, Listener, Peer, Stream, bind_unix, connect_unix, connection_limit};
pub use loose_query::LooseQuery;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use proxy::read_header as read_proxy_header;
pub use proxy::{ProxyFault, ProxyProtocol, ip_range};
pub use renewing::Renewing;
pub use sockets::{Estate, Sockets};
pub use tls::{ClientTls, ServerTls, ServerTlsSettings, tls_refusal};
pub use tls_client::ConnectorTls;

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
