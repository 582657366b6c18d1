use crate::config::build::Map;
use crate::config::fluent_bit::section::Section;
use crate::config::fluent_bit::{Context, api_server, parsers};

/// The name that the kubelet gave a Docker container: `k8s_CONTAINER[.HASH]_POD_NAMESPACE_UID_RESTARTS`.
const JOURNAL_NAME: &str = r"\A[^_]+_(?<container_name>[^._]+)(?:\.(?<container_hash>[^_]+))?_(?<pod_name>[^_]+)_(?<namespace_name>[^_]+)_(?<pod_id>[^_]+)_[^_]+\z";

const TUNING: &[&str] = &[
    "buffer_size",
    "cache_use_docker_id",
    "dns_retries",
    "dns_wait_time",
    "kube_meta_cache_ttl",
    "kube_meta_namespace_cache_ttl",
    "kube_namespace_file",
    "kubelet_host",
    "kubelet_port",
    "tls.verify_hostname",
    // These do nothing without pod association.
    "aws_pod_*",
    "set_platform",
];

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Vec<Map> {
    section.refuse_if_on("dummy_meta", "add a field with the filter `modify`");
    for key in ["aws_use_pod_association", "use_pod_association"] {
        section.refuse_if_on(key, "leave this filter to the Fluent Bit on the node");
    }
    if section.is_on("use_kubelet") {
        let notice = "a kubelet knows only its own node, so the API server is watched instead";
        section.report.notice(&section.span, notice);
    }
    section.refuse(
        &["kube_token_command"],
        "write the token to a file and name it in `kube_token_file`, which is read for each request",
    );
    section.ignore(TUNING);
    let off = |is_on: bool| (!is_on).then_some(false);
    let every = |is_on: bool| is_on.then(|| vec![".*"]);
    let (namespace_labels, namespace_annotations) =
        (section.is_on("namespace_labels"), section.is_on("namespace_annotations"));
    let namespaces = namespace_labels || namespace_annotations;
    let only_namespaces = section.is_on("namespace_metadata_only");
    let preload = section.text("kube_meta_preload_cache_dir").map(|folder| context.file(folder));
    let settings = section
        .map()
        .maybe("api", api_server::lower(section, context))
        .with("from", vec![source(section, context)])
        .maybe("watch", off(!section.is_on("use_tag_for_meta")))
        .maybe("labels", off(section.flag("labels") != Some(false)))
        .maybe("annotations", every(section.flag("annotations") != Some(false)))
        .maybe("owners", section.is_on("owner_references").then_some(true))
        .maybe("namespaces", off(namespaces))
        .maybe("namespace_labels", off(namespace_labels || !namespaces))
        .maybe("namespace_annotations", every(namespace_annotations))
        .maybe("preload", preload.filter(|folder| std::path::Path::new(&folder.value).exists()))
        .with(
            "fluent_bit",
            extras(section, context).maybe("namespace_only", only_namespaces.then_some(true)),
        );
    // Fluent Bit then finds nothing, and so does not merge either.
    if only_namespaces && !namespaces { Vec::new() } else { vec![settings.under("kubernetes")] }
}

fn source(section: &mut Section<'_>, context: &Context<'_>) -> Map {
    let prefix = section.text_or("kube_tag_prefix", "kube.var.log.containers.");
    let pattern = section.text("regex_parser").and_then(|name| parsers::pattern(&name, context));
    if !section.is_on("use_journal") {
        return section.map().with("prefix", prefix).maybe("pattern", pattern);
    }
    let source = section.map().with("field", "CONTAINER_NAME");
    match pattern {
        Some(pattern) => source.with("pattern", pattern),
        None => source.with("pattern", JOURNAL_NAME),
    }
}

fn extras(section: &mut Section<'_>, context: &Context<'_>) -> Map {
    let (merges, pods_choose) = (section.is_on("merge_log"), section.is_on("k8s-logging.parser"));
    let parser = section.text("merge_parser").filter(|_| merges);
    let merge = section
        .map()
        .maybe("parser", parser.and_then(|name| parsers::lower(&name, context)))
        .maybe("into", section.text("merge_log_key"))
        .maybe("keep_field", section.flag("keep_log").filter(|keeps| !keeps))
        .maybe("trim", section.flag("merge_log_trim").filter(|trims| !trims));
    section
        .map()
        .maybe("merge", merges.then_some(merge))
        .maybe("pod_parsers", (merges && pods_choose).then(|| parsers::all(&section.span, context)))
        .maybe("pod_exclude", section.is_on("k8s-logging.exclude").then_some(true))
}
