use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::text::ParserSettings;
use crate::event::{FieldPath, Regex};
use crate::net::kubernetes::ApiServer;
use crate::settings::{FilePath, Pairs, Period, Spanned, TextOr};

/// [Adds what Kubernetes knows](kubernetes.md) about a record's pod, container and namespace.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The API server. Default: that of the pod.
    #[serde(default)]
    #[schemars(with = "Option<ApiServer>")]
    pub(super) api: ApiServer,
    /// Where a record [names its pod](kubernetes.md#finding-the-pod): `tag`, `fields`, or a map.
    /// The first that fits counts. Default: `[tag, fields]`.
    pub(super) from: Option<Vec<Spanned<TextOr<SourceSettings>>>>,
    /// With `false` no server is asked, and records get only what `from` says. Default: `true`.
    pub(super) watch: Option<bool>,
    /// Add the pod's labels. Default: `true`.
    pub(super) labels: Option<bool>,
    /// Add the pod's annotations whose names match one of these regexes.
    #[serde(default)]
    pub(super) annotations: Vec<Spanned<String>>,
    /// Add what owns the pod, such as its ReplicaSet.
    #[serde(default)]
    pub(super) owners: bool,
    /// Add what is known of the namespace. Without it, no right to namespaces is needed.
    /// Default: `true`.
    pub(super) namespaces: Option<bool>,
    /// Add the namespace's labels. Default: `true`.
    pub(super) namespace_labels: Option<bool>,
    /// Add the namespace's annotations whose names match one of these regexes.
    #[serde(default)]
    pub(super) namespace_annotations: Vec<Spanned<String>>,
    /// How long a deleted pod or namespace stays known. Default: `1h`.
    pub(super) keep_deleted: Option<Period>,
    /// The longest that a start or a reload [waits for the first list](kubernetes.md#the-watch).
    /// Default: `5m`.
    pub(super) wait: Option<Period>,
    /// A folder with objects as JSON, in files named `NAMESPACE_POD.meta` and
    /// `NAMESPACE.namespace_meta`. They count before the server's, by their name alone.
    pub(super) preload: Option<FilePath>,
    /// Write the fields of Fluent Bit's filter `kubernetes`.
    pub(super) fluent_bit: Option<Spanned<FluentBitSettings>>,
    /// Write the fields of Fluentd's filter `kubernetes_metadata`.
    pub(super) fluentd: Option<FluentdSettings>,
}

/// One place where a record may name its pod: a text with all the names, or a field for each.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "pod source")]
pub(super) struct SourceSettings {
    /// The field with the text, such as the log file's path. Default: the tag, unless `pod` is set.
    pub field: Option<FieldPath>,
    /// Cut off the start of the text.
    pub prefix: Option<String>,
    /// Reads the text, with the groups `namespace_name` and `pod_name`, and perhaps
    /// `container_name`, `pod_id` and `container_id`. Default: the kubelet's two kinds of file name.
    pub pattern: Option<Spanned<Regex>>,
    /// The field with the namespace's name.
    pub namespace: Option<FieldPath>,
    /// The field with the pod's name.
    pub pod: Option<FieldPath>,
    /// The field with the pod's uid.
    pub pod_id: Option<FieldPath>,
    /// The field with the container's name.
    pub container: Option<FieldPath>,
    /// The field with the container's id.
    pub container_id: Option<FieldPath>,
    /// Fits only a record that has all the fields that are named here.
    #[serde(default)]
    pub require_all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FluentBitSettings {
    /// Parses the field `log` into the record.
    pub merge: Option<MergeSettings>,
    /// By name, the parsers that a pod may choose for `merge` with the annotation
    /// `fluentbit.io/parser`.
    pub pod_parsers: Option<Pairs<String, ParserSettings>>,
    /// Drop the records of pods with the annotation `fluentbit.io/exclude`, with the reason `excluded`.
    #[serde(default)]
    pub pod_exclude: bool,
    /// Add nothing about the pod.
    #[serde(default)]
    pub namespace_only: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MergeSettings {
    /// It also gives the record its time. Default: JSON, and the time stays.
    pub parser: Option<ParserSettings>,
    /// Put the parsed fields in a map under this top-level key.
    pub into: Option<String>,
    /// Keep `log` when it was parsed. Default: `true`.
    pub keep_field: Option<bool>,
    /// Cut line breaks off the end of parsed values. Default: `true`.
    pub trim: Option<bool>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FluentdSettings {
    /// Stands for each dot in the names of labels and annotations.
    pub replace_dots: Option<String>,
    /// The same for slashes.
    pub replace_slashes: Option<String>,
    /// Add the container's image, and its id if the record lacks it. Default: `true`.
    pub containers: Option<bool>,
    /// The value of `master_url`. With `in_cluster`, it is the address that the pod was given.
    pub master_url: Option<String>,
    /// Written in place of a namespace that does not exist.
    pub orphans: Option<Orphans>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Orphans {
    /// For `namespace_name`.
    pub name: String,
    /// For `namespace_id`.
    pub id: String,
}
