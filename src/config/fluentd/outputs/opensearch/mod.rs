//! fluent-plugin-opensearch and fluent-plugin-elasticsearch, in their plain, data stream and
//! dynamic forms.

mod connection;
mod documents;
mod naming;
mod parameters;
mod setup;

use self::parameters::Parameters;
use super::{Buffering, Lowered};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    DataStream,
    /// Its parameters hold Ruby, and chunk keys fill in nothing.
    Dynamic,
}

#[derive(Clone, Copy)]
struct Flavor {
    is_elastic: bool,
    /// It knows `<endpoint>`.
    can_sign: bool,
    form: Form,
}

const TUNING: &[&str] = &[
    "reload_connections",
    "reload_on_failure",
    "reload_after",
    "resurrect_after",
    "reconnect_on_error",
    "sniffer_class_name",
    "selector_class_name",
    "retry_tag",
    "suppress_type_name",
    "max_retry_putting_template",
    "catch_transport_exception_on_retry",
    "truncate_caches_interval",
    "time_parse_error_tag",
    "with_transporter_log",
    "http_backend",
    "http_backend_excon_nonblock",
    "validate_client_version",
    "prefer_oj_serializer",
    "unrecoverable_error_types",
    "ignore_exceptions",
    "exception_backup",
    "bulk_message_request_threshold",
];

const OPENSEARCH_TUNING: &[&str] = &[
    "verify_os_version_at_startup",
    "default_opensearch_version",
    "max_retry_get_os_version",
    "fail_on_detecting_os_version_retry_exceed",
    "log_os_400_reason",
    "unrecoverable_record_types",
];

const ELASTICSEARCH_TUNING: &[&str] = &[
    "verify_es_version_at_startup",
    "default_elasticsearch_version",
    "max_retry_get_es_version",
    "fail_on_detecting_es_version_retry_exceed",
    "log_es_400_reason",
    "content_type",
];

/// The other forms inherit these from the plain one, and never look at them.
const NOT_DYNAMIC: &[&str] = &[
    "target_index_key",
    "target_type_key",
    "target_index_affinity",
    "pipeline",
    "time_key_format",
    "emit_error_for_missing_id",
];
const NOT_IN_DATA_STREAMS: &[&str] = &[
    "index_name",
    "logstash_format",
    "logstash_prefix",
    "logstash_prefix_separator",
    "logstash_dateformat",
    "utc_index",
    "target_index_key",
    "target_type_key",
    "target_index_affinity",
    "time_key_exclude_timestamp",
    "pipeline",
    "routing_key",
    "parent_key",
    "flatten_hashes",
    "emit_error_for_missing_id",
];

type Lower = fn(&mut Section<'_>, &mut Buffering, &mut Context) -> Option<Lowered>;

macro_rules! flavors {
    ($($name:ident: $is_elastic:literal, $can_sign:literal, $form:ident;)*) => {$(
        pub const $name: Lower = |section, buffering, context| {
            let flavor = Flavor { is_elastic: $is_elastic, can_sign: $can_sign, form: Form::$form };
            lower(section, buffering, context, flavor)
        };
    )*};
}

flavors! {
    PLAIN: false, true, Plain;
    DATA_STREAM: false, true, DataStream;
    DYNAMIC: false, true, Dynamic;
    ELASTIC: true, false, Plain;
    ELASTIC_DATA_STREAM: true, false, DataStream;
    ELASTIC_DYNAMIC: true, false, Dynamic;
    AWS_ELASTIC: true, true, Plain;
}

fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &Context,
    flavor: Flavor,
) -> Option<Lowered> {
    pass_over_unused(section, flavor);
    buffering.keeps_rejects =
        !flavor.is_elastic && section.flag("emit_error_label_event") == Some(false);
    let mut parameters = Parameters::new(section, buffering, flavor.form == Form::Dynamic);
    let connection = connection::lower(section, &mut parameters, context, flavor);
    let names = naming::lower(section, &mut parameters, buffering, flavor)?;
    let templates = setup::lower(section, &mut parameters, context, &names, flavor);
    let pipeline = section.text("pipeline").map(|name| parameters.timeless(section, &name));
    let (mut steps, hidden) = parameters.finish(section);
    let documents = documents::lower(section, &names, hidden, &mut steps, flavor);

    refuse_the_rest(section, flavor);
    section.ignore(TUNING);
    section.ignore(if flavor.is_elastic { ELASTICSEARCH_TUNING } else { OPENSEARCH_TUNING });
    let settings = connection
        .settings
        .and(names.settings)
        .maybe("pipeline", pipeline)
        .and(documents)
        .unless_empty("templates", templates);
    let destination = format!("{} {}", connection.hosts, names.index.value);
    Some(Lowered { component: settings.under("opensearch"), destination, steps })
}

fn pass_over_unused(section: &mut Section<'_>, flavor: Flavor) {
    let unused = match flavor.form {
        Form::Plain => return,
        Form::Dynamic => NOT_DYNAMIC.to_vec(),
        Form::DataStream => {
            // These say what happens anyway.
            section.ignore(&["include_timestamp", "write_operation"]);
            let own: &[_] =
                if flavor.is_elastic { &["time_key", "time_key_format"] } else { &["id_key"] };
            [NOT_IN_DATA_STREAMS, own].concat()
        }
    };
    warn_unused(section, &unused, "in this form of the plugin");
}

fn warn_unused(section: &mut Section<'_>, keys: &[&str], when: &str) {
    for (key, _) in section.nodes(keys) {
        let warning = format!("as in Fluentd, `{}` has no effect {when}", key.value);
        section.report.warning(&key.span, warning);
    }
}

fn refuse_the_rest(section: &mut Section<'_>, flavor: Flavor) {
    section.refuse(
        &["parent_key"],
        "servers since Elasticsearch 6 want a join field, and `routing_key`",
    );
    section.refuse_if_on(
        "target_index_affinity",
        "write documents that are updated to an index without a date",
    );
    if let Some(Child { mut section, .. }) = section.child("metadata") {
        if flavor.form == Form::Plain {
            section.refuse_if_on("include_chunk_id", "logweir has no such chunks");
        }
        section.ignore(&["include_chunk_id", "chunk_id_key"]);
        section.finish_with_warnings();
    }
}
