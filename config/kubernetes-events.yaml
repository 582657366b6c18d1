# Keeps the cluster's events in an index of their own, and counts warnings. Any number of replicas
# may run it: one reads at a time. The chart's `rbac.events: true` gives the rights.

inputs:
  events:
    kubernetes_events: {}

routes:
  main:
    - log_to_metrics:
        name: kubernetes_warning_events_total
        help: Warnings among the cluster's events.
        labels: { namespace: $.metadata.namespace, reason: $.reason }
        if: { field: type, equals: Warning }

    - to: [events]

outputs:
  events:
    opensearch:
      urls: [{ env: OPENSEARCH_URL, default: "http://127.0.0.1:9200" }]
      index: "events-%Y.%m.%d"
