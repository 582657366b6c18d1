//! How Fluent Bit's Kubernetes plugins reach the API server.

use super::Context;
use super::section::{Section, Text};
use crate::config::build::Map;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The setting `api`, or `None` for the pod's own server and account.
pub fn lower(section: &mut Section<'_>, context: &Context<'_>) -> Option<Map> {
    let url = section.text("kube_url").filter(|url| !is_own_cluster(&url.value));
    let is_plain = url.as_ref().is_some_and(|url| url.value.starts_with("http://"));
    let verifies = section.flag("tls.verify") != Some(false);
    // Fluent Bit uses the account's files with any URL, and logweir only with the pod's own.
    let mut file = |key: &str, name: &str| {
        let usual = format!("{ACCOUNT}/{name}");
        let path = section
            .verbatim(key)
            .unwrap_or(Text { value: usual.clone(), span: section.span.clone() });
        let is_needed = !path.value.is_empty() && (url.is_some() || path.value != usual);
        is_needed.then(|| context.file(path))
    };
    let (token, authority) = (file("kube_token_file", "token"), file("kube_ca_file", "ca.crt"));
    section
        .refuse(&["kube_ca_path"], "put the certificates into one file, and give `kube_ca_file`");
    // The token is read for each request.
    section.ignore(&["kube_token_ttl", "tls.debug"]);
    section
        .map()
        .maybe("url", url)
        .maybe("token_file", token)
        .maybe("ca", authority.filter(|_| verifies && !is_plain))
        .maybe("verify", (!verifies).then_some(false))
        .maybe("server_name", section.text("tls.vhost"))
        .filled()
}

fn is_own_cluster(url: &str) -> bool {
    let host = url.trim_end_matches('/').trim_end_matches(":443");
    ["", ".svc", ".svc.cluster.local"]
        .iter()
        .any(|domain| host.strip_prefix("https://kubernetes.default") == Some(domain))
}
