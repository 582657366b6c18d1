//! Metrics from records: a counter by namespace, and a histogram of some records by pod.

use crate::workload::{SHIP, Workload};

/// `ship`, and the counting of streams alone.
pub const VOLUME: Workload = Workload {
    name: "volume",
    logweir_steps: "
    - volume: { labels: { namespace: $.kubernetes.namespace_name } }",
    fluent_bit_filters: "
    - name: log_to_metrics
      match: kube.*
      tag: metrics
      metric_name: stream_records_total
      metric_description: Records by namespace
      add_label: namespace $kubernetes['namespace_name']
      flush_interval_sec: 1",
    counts_streams: true,
    ..SHIP
};

pub const LOG_TO_METRICS: Workload = Workload {
    name: "metrics",
    logweir_steps: "
    - log_to_metrics:
        name: bench_stream_records_total
        labels: { namespace: $.kubernetes.namespace_name }
    - log_to_metrics:
        name: bench_seq
        type: histogram
        value: seq
        buckets: [1000, 10000, 100000]
        if: { field: stream, matches: ^stdout$ }
        labels: { pod: $.kubernetes.pod_name }",
    // Without an interval, all series are emitted again for every record.
    fluent_bit_filters: "
    - name: log_to_metrics
      match: kube.*
      tag: metrics
      metric_namespace: bench
      metric_subsystem: stream
      metric_name: records_total
      metric_description: Records by namespace
      add_label: namespace $kubernetes['namespace_name']
      flush_interval_sec: 1
    - name: log_to_metrics
      match: kube.*
      tag: histogram
      metric_mode: histogram
      metric_name: seq
      metric_description: Sequence numbers by pod
      value_field: seq
      bucket: [1000, 10000, 100000]
      regex: stream ^stdout$
      add_label: pod $kubernetes['pod_name']
      flush_interval_sec: 1",
    counts_streams: true,
    ..SHIP
};
