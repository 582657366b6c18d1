//! Fluentd's `rpc_endpoint`. Whoever reaches it can stop the server.

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::net::Address;
use crate::net::http::{Response, response};
use crate::server::endpoints::{JSON, not_found};
use crate::server::{Desk, Order};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RpcSettings")]
pub(super) struct Settings {
    /// Where it listens.
    pub listen: Address,
    /// Allows the call that shows the configuration.
    #[serde(default)]
    pub get_dump: bool,
}

pub async fn respond(path: &str, get_dump: bool, desk: &Desk) -> Response {
    let mut answer = json!({ "ok": true });
    match path.trim_end_matches('/').strip_prefix("/api/").unwrap_or_default() {
        // Stopping flushes anyway.
        "processes.interruptWorkers"
        | "processes.killWorkers"
        | "processes.flushBuffersAndKillWorkers" => {
            desk.order(Order::Stop);
        }
        "plugins.flushBuffers" => desk.order(Order::Flush),
        "config.reload" | "config.gracefulReload" | "processes.zeroDowntimeRestart" => {
            if let Err(error) = desk.reload().await {
                let answer = json!({ "ok": false, "error": error });
                return response(StatusCode::INTERNAL_SERVER_ERROR, JSON, answer.to_string());
            }
        }
        "config.dump" => {
            tracing::info!(target: crate::logging::ON_REQUEST, text = desk.status().monitor.dump, "the configuration")
        }
        "config.getDump" if get_dump => {
            answer = json!({ "conf": desk.status().monitor.dump, "ok": true })
        }
        _ => return not_found(),
    }
    response(StatusCode::OK, JSON, answer.to_string())
}
