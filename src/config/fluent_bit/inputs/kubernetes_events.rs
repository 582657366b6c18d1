//! The input `kubernetes_events`.

use crate::config::build::Map;
use crate::config::fluent_bit::section::{Section, with_unit};
use crate::config::fluent_bit::{Context, api_server};

pub fn lower(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let max_age = with_unit(section.text_or("kube_retention_time", "1h"));
    let settings = section
        .map()
        .with("tag", section.text_or("tag", &format!("kubernetes_events.{number}")))
        .maybe("namespaces", section.text("kube_namespace").map(|only| vec![only]))
        .with("max_age", max_age)
        .maybe("lease", section.text("lease"))
        .maybe("lease_namespace", section.text("lease_namespace"))
        .with("lease_optional", true)
        .with("quirks", "fluent_bit")
        .maybe("api", api_server::lower(section, context));
    section.ignore(&["interval_sec", "interval_nsec", "kube_watch_timeout", "kube_request_limit"]);
    section.ignore(&["db", "db.sync", "db.locking", "db.journal_mode"]);
    // Every network input takes these, and this one does not look at them.
    section.ignore(&["host", "listen", "port", "tls", "tls.*"]);
    (settings.under("kubernetes_events"), Vec::new())
}
