//! How Fluent Bit's Kubernetes plugins reach the API server.

use super::Context;
use super::section::Section;
use crate::config::build::Map;
use crate::config::kubernetes::{Access, SERVICE_ACCOUNT};

/// The setting `api`, or `None` for the pod's own server and account.
pub fn lower(section: &mut Section<'_>, context: &Context<'_>) -> Option<Map> {
    section
        .refuse(&["kube_ca_path"], "put the certificates into one file, and give `kube_ca_file`");
    // The token is read for each request.
    section.ignore(&["kube_token_ttl", "tls.debug"]);
    let url = section.text("kube_url");
    let is_plain = url.as_ref().is_some_and(|url| url.value.starts_with("http://"));
    let mut file = |key| {
        let path = section.verbatim(key)?;
        Some(if path.value.is_empty() { path } else { context.file(path) })
    };
    let access = Access {
        url,
        token_file: file("kube_token_file"),
        ca: file("kube_ca_file"),
        verifies: section.flag("tls.verify") != Some(false),
        folder: section.span.text(SERVICE_ACCOUNT),
        needs_files: !is_plain,
    };
    access.lower(section.map().maybe("server_name", section.text("tls.vhost")))
}
