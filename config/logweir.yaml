# The main job: take container logs, edit them in Lua, retag and count them by
# namespace, and index them in OpenSearch. `make run` starts logweir on this file.

# Records are synced here before they are acknowledged, and stay until delivered.
data_dir: ./data

# /metrics, /healthz and /readyz.
http: { listen: "127.0.0.1:24231" }

# Listen on 0.0.0.0 to take records from other hosts.
inputs:
  agents: # Fluent Bit, Fluentd, Docker and the Fluent loggers
    forward: { listen: "127.0.0.1:24224" }
  apps: # OpenTelemetry over HTTP; its records are tagged `otlp`
    otlp: { listen: "127.0.0.1:4318" }

# A record goes through the steps that match its tag, from the top.
routes:
  main:
    - match: kube.**
      lua: { script: enrich.lua, call: enrich }

    # A retagged record starts again at the top, under its new tag.
    - match: kube.**
      rewrite_tag:
        - { field: $.kubernetes.namespace_name, pattern: "^(.+)$", tag: "app.$1" }

    # logweir_stream_records_total and logweir_stream_bytes_total, by namespace.
    - match: app.**
      volume:
        labels: { namespace: $.kubernetes.namespace_name }

    # Limits nobody until it gets a `rate`, or you run `logweir throttle NAMESPACE 100/s`.
    - match: app.**
      quota: { key: $.kubernetes.namespace_name }

    - to: [logs]

outputs:
  logs:
    opensearch:
      urls: [{ env: OPENSEARCH_URL, default: "http://127.0.0.1:9200" }]
      index: "logs-%Y.%m.%d"
      tag_key: tag
      # Cheaper indexing. It stays out if the cluster has a template for these indices.
      templates: [{ name: logweir-logs, built_in: logs }]
