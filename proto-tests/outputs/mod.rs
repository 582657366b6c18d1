//! The outputs `stdout`, `file`, `forward`, `http` and `loki`.

mod arrow;
mod dialects;
mod file;
mod forward;
mod http;
mod http_receivers;
mod loki;
mod mock_http;
mod mock_loki;
mod receivers;
mod recorded;

use serde_json::{Value, json};

/// An output that neither lingers nor backs off for long.
fn eager(kind: &str, settings: Value) -> Value {
    json!({
        kind: settings,
        "batch": { "max_wait": "20ms" },
        "retry": { "first_wait": "20ms", "max_wait": "200ms" },
    })
}
