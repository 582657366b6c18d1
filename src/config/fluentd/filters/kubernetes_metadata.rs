//! Version 3 of the plugin, or version 2 if the section has a key that only that one knows.

use crate::config::build::{IntoNode, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};
use crate::config::kubernetes::{Access, SERVICE_ACCOUNT};
use crate::settings::Node;

/// The name that the kubelet gave a Docker container: `k8s_CONTAINER[.HASH]_POD_NAMESPACE_UID_RESTARTS`.
const JOURNAL_NAME: &str = r"\A[^_]+_(?<container_name>[^._]+)(?:\.[^_]+)?_(?<pod_name>[^_]+)_(?<namespace>[^_]+)_[^_]+_[^_]+\z";

const VERSION_2: [&str; 6] = [
    "de_dot",
    "de_dot_separator",
    "de_slash",
    "de_slash_separator",
    "use_journal",
    "container_name_to_kubernetes_regexp",
];

const TUNING: &[&str] = &[
    "cache_size",
    "cache_ttl",
    "ignore_nil",
    "open_timeout",
    "read_timeout",
    "ssl_partial_chain",
    "stats_interval",
    "watch",
    "watch_retry_*",
];

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    section.refuse(&["test_api_adapter"], "give pods to `logweir test` instead");
    section.refuse_if_on("merge_json_log", "the plugin lost it in 2.1; use the filter `parser`");
    section.choice("apiVersion", &["v1"]);
    section.ignore(TUNING);
    let is_old = VERSION_2.iter().any(|key| section.peek(key).is_some());
    let off = |skips: bool| skips.then_some(false);
    let skips_labels = section.is_on("skip_labels");
    let patterns = section.list("annotation_match").filter(|patterns| !patterns.is_empty());
    // The plugin takes each for a bare pattern, even one between slashes.
    let patterns = patterns.map(|all| all.into_iter().map(bare).collect::<Vec<_>>());
    let url = section.text("kubernetes_url");
    let settings = section
        .map()
        .maybe("api", api(section, url.clone(), context))
        .with("from", sources(section, is_old))
        .maybe("labels", off(section.is_on("skip_pod_labels") || skips_labels))
        .maybe("annotations", patterns.clone())
        .maybe("owners", section.is_on("include_ownerrefs_metadata").then_some(true))
        .maybe("namespaces", off(section.is_on("skip_namespace_metadata")))
        .maybe("namespace_labels", off(section.is_on("skip_namespace_labels") || skips_labels))
        .maybe("namespace_annotations", patterns)
        .with("fluentd", layout(section, url, is_old));
    vec![settings.under("kubernetes")]
}

fn bare(pattern: Text) -> Text {
    pattern.map(|it| if it.starts_with('/') { format!(r"\{it}") } else { it })
}

fn api(section: &mut Section<'_>, url: Option<Text>, context: &Context) -> Option<Map> {
    let root = |url: String| {
        let url = url.trim_end_matches('/');
        url.strip_suffix("/api").unwrap_or(url).to_owned()
    };
    let mut file = |key| section.text(key).map(|file| context.file(file));
    let (token_file, ca) = (file("bearer_token_file"), file("ca_file"));
    let (cert, key) = (file("client_cert"), file("client_key"));
    let access = Access {
        url: url.map(|url| url.map(root)),
        token_file,
        ca,
        verifies: section.flag("verify_ssl") != Some(false),
        folder: context.file(section.text_or("secret_dir", SERVICE_ACCOUNT)),
        needs_files: false,
    };
    access.lower(section.map().maybe("cert", cert).maybe("key", key))
}

fn sources(section: &mut Section<'_>, is_old: bool) -> Vec<Node> {
    let mut sources = Vec::new();
    if section.flag("lookup_from_k8s_field") != Some(false) {
        let fields = section
            .map()
            .with("namespace", "$.kubernetes.namespace_name")
            .with("pod", "$.kubernetes.pod_name")
            .with("container", "$.kubernetes.container_name")
            .with("container_id", "$.docker.container_id");
        sources.push(fields.with("require_all", true));
    }
    let uses_journal = section.flag("use_journal");
    let name = section.text_or("container_name_to_kubernetes_regexp", JOURNAL_NAME);
    if is_old && uses_journal != Some(false) {
        let journal = section.map().with("field", "CONTAINER_NAME").with("pattern", bare(name));
        sources.push(journal.with("container_id", "CONTAINER_ID_FULL").with("require_all", true));
    }
    let pattern = section.text("tag_to_kubernetes_name_regexp").map(bare);
    let tag = match pattern {
        Some(pattern) => section.map().with("pattern", pattern).into_node(&section.span),
        None => "tag".into_node(&section.span),
    };
    let sources = sources.into_iter().map(|source| source.into_node(&section.span));
    sources.chain((uses_journal != Some(true)).then_some(tag)).collect()
}

fn layout(section: &mut Section<'_>, url: Option<Text>, is_old: bool) -> Map {
    let mut separator = |key: &str, usual, is_usually_on| {
        let written = section.verbatim(&format!("{key}_separator")).map(|text| text.value);
        let is_on = section.flag(key).unwrap_or(is_usually_on);
        is_on.then(|| written.unwrap_or_else(|| String::from(usual)))
    };
    let (dots, slashes) = (separator("de_dot", "_", is_old), separator("de_slash", "__", false));
    let orphans = section
        .map()
        .with("name", section.text_or("orphaned_namespace_name", ".orphaned"))
        .with("id", section.text_or("orphaned_namespace_id", "orphaned"));
    let url = url.map_or_else(|| "in_cluster".to_owned(), |url| url.value);
    section
        .map()
        .maybe("replace_dots", dots)
        .maybe("replace_slashes", slashes)
        .maybe("containers", section.is_on("skip_container_metadata").then_some(false))
        .maybe("master_url", (!section.is_on("skip_master_url")).then_some(url))
        .maybe("orphans", (section.flag("allow_orphans") != Some(false)).then_some(orphans))
}
