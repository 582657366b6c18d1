# The aggregator of an OpenShift or OKD cluster. Its node agents send these tags:
#
#   kubernetes.**   container logs, with `log` and `kubernetes`
#   journal         the journal's own fields
#   k8s-audit.log, openshift-audit.log, linux-audit.log, ovn-audit.log   lines in `log`
#
# `logweir test config/openshift/tests.yaml` shows what becomes of each.
inputs:
  agents:
    forward: { listen: "0.0.0.0:24224" }

routes:
  main:
    - { match: "kubernetes.**", to: containers }
    - { match: journal, to: journal }
    - { match: "*-audit.log", to: audit-lines }
    - { to: infrastructure }

  containers:
    - modify:
        - copy: { $.kubernetes.host: hostname }
        - rename: { log: message }
    - lua: { script: timestamp.lua, call: add_timestamp }
    - fingerprint:
        fields: ["@timestamp", $.kubernetes.pod_id, $.kubernetes.container_name, message]
    # The labels `app` and `app.kubernetes.io/name` cannot share an index otherwise.
    - dedot: { field: $.kubernetes.labels }
    - volume:
        labels: { namespace: $.kubernetes.namespace_name }
    - rewrite_tag:
        - field: $.kubernetes.namespace_name
          pattern: '\A(default|(openshift|kube)(-.+)?)\z'
          tag: infrastructure.${$.kubernetes.container_name:-container}
          route: classified
    - to: application

  journal:
    - modify:
        - rename:
            MESSAGE: message
            _HOSTNAME: hostname
            _SYSTEMD_UNIT: $.systemd.unit
            _PID: $.systemd.pid
            SYSLOG_FACILITY: $.systemd.facility
            SYSLOG_IDENTIFIER: $.systemd.identifier
    - rewrite_tag:
        - { field: _TRANSPORT, pattern: '\Akernel\z', tag: journal.kernel, route: classified }
        - { field: $.systemd.unit, pattern: '\A(kubelet|crio)\.service\z', tag: journal.$1, route: classified }
        - { tag: journal.system, route: classified }
    - to: infrastructure

  classified:
    - match: "infrastructure.{eventrouter,kube-eventrouter}"
      parse: { field: message, parsers: json, into: kubernetes_event, keep_field: true }
    - to: infrastructure

  audit-lines:
    - modify:
        - rename: { log: message }
    - match: "{k8s,openshift}-audit.log"
      parse:
        field: message
        parsers:
          - format: json
            time: { field: requestReceivedTimestamp, keep: true }
    - match: linux-audit.log
      parse:
        field: message
        keep_field: true
        parsers:
          - regex: 'type=(?<audit_type>\S+) msg=audit\((?<time>\d+\.\d+):(?<audit_serial>\d+)\)'
            time: { format: unix }
    - match: ovn-audit.log
      parse:
        field: message
        keep_field: true
        parsers:
          - regex: '\A(?<time>[^|]+)\|'
            time: { format: iso8601 }
    - to: audit

outputs:
  application:
    opensearch:
      urls: &urls [{ env: OPENSEARCH_URL, default: "http://localhost:9200" }]
      index: app-%Y.%m.%d
      tag_key: tag
  infrastructure:
    opensearch: { urls: *urls, index: infra-%Y.%m.%d, tag_key: tag }
  audit:
    opensearch: { urls: *urls, index: audit-%Y.%m.%d, tag_key: tag }
