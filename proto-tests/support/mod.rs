//! What the tests share: the server as a child process, clients, services and mocks.

pub mod agents;
pub mod differential;
pub mod environment;
pub mod forward;
pub mod haproxy;
pub mod http;
pub mod kubernetes;
pub mod metrics;
pub mod mock_bulk;
pub mod msgpack;
pub mod net;
pub mod opensearch;
pub mod otlp;
pub mod process;
pub mod prometheus;
pub mod records;
mod refusals;
pub mod same_metrics;
pub mod server;
pub mod tls;
pub mod wait;
