# Counts HTTP responses in nginx's access logs, for the alert LogweirServerErrorsRising in
# monitoring/rules.yml and for the dashboard beside it.

http: { listen: "127.0.0.1:24231" }

inputs:
  agents:
    forward: { listen: "127.0.0.1:24224" }

routes:
  main:
    - volume:
        labels: { namespace: $.kubernetes.namespace_name }

    # Other lines go on as they are.
    - parse: { field: log, parsers: [nginx], into: http, keep_field: true }

    - log_to_metrics:
        name: http_responses_total
        help: HTTP responses in access logs.
        labels: { namespace: $.kubernetes.namespace_name, code: $.http.code }
        if: { field: $.http.code, matches: '\A[1-5]\d\d\z' }

    - to: [logs]

outputs:
  logs:
    opensearch:
      urls: [{ env: OPENSEARCH_URL, default: "http://127.0.0.1:9200" }]
      index: "logs-%Y.%m.%d"
