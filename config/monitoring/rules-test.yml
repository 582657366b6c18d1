# promtool test rules config/monitoring/rules-test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [logweir-rates, logweir-baselines, logweir-streams, logweir-pipeline, logweir-sweeper]

tests:
  - name: streams that change after seven steady hours
    interval: 1m
    input_series:
      - { series: 'logweir_build_info{job="w", instance="a"}', values: 1x540 }
      - { series: 'logweir_stream_bytes_total{job="w", namespace="flood"}', values: 0+6e6x420 2580e6+60e6x119 }
      - { series: 'logweir_stream_bytes_total{job="w", namespace="loud"}', values: 0+60e6x540 }
      - { series: 'logweir_stream_bytes_total{job="w", namespace="tiny"}', values: 0+60x420 85200+60e3x119 }
      - { series: 'logweir_stream_bytes_total{job="w", namespace="new"}', values: _x420 0+12e6x119 }
      - { series: 'logweir_stream_records_total{job="w", namespace="slump"}', values: 0+6000x420 2520060+60x119 }
      - { series: 'logweir_stream_records_total{job="w", namespace="silent"}', values: 0+600x420 252000x60 stale }
      - { series: 'logweir_stream_records_total{job="w", namespace="batch"}', values: _x300 0+600x120 72000x60 }
      - { series: 'logweir_stream_records_total{job="w", step="once", overflow="true"}', values: 0+600x30 18000x500 }
      # Its senders move to another replica, which is no change.
      - { series: 'logweir_stream_records_total{job="w", instance="a", namespace="moved"}', values: 0+600x420 stale }
      - { series: 'logweir_stream_records_total{job="w", instance="b", namespace="moved"}', values: _x420 0+600x120 }
      # Nothing of this job is scraped any more, which says nothing about its streams.
      - { series: 'logweir_build_info{job="gone", instance="a"}', values: 1x420 stale }
      - { series: 'logweir_stream_records_total{job="gone", namespace="shop"}', values: 0+600x420 stale }
    promql_expr_test:
      # Neither the start of the rules nor the steady hours raise anything.
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[7h])', eval_time: 419m, exp_samples: [] }
      # The alert outlasts the series.
      - expr: ALERTS{alertname="LogweirStreamSilent"}
        eval_time: 495m
        exp_samples:
          - value: 1
            labels: ALERTS{alertname="LogweirStreamSilent", alertstate="firing", severity="warning", job="w", namespace="silent"}
    alert_rule_test:
      - alertname: LogweirGone
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: critical, job: gone }
            exp_annotations:
              summary: The job gone has no replica left.
              action: Find out why its pods are gone, or why Prometheus does not find them.
      - alertname: LogweirStreamSurge
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, namespace: flood }
            exp_annotations:
              summary: A stream logs 1MB/s, over three times its usual high.
              action: See what it logs, and tell its owner.
          - exp_labels: { severity: warning, job: w, namespace: new }
            exp_annotations:
              summary: A stream logs 200kB/s, over three times its usual high.
              action: See what it logs, and tell its owner.
      - alertname: LogweirStreamSlump
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, namespace: slump }
            exp_annotations:
              summary: A stream logs 1 records/s, under a quarter of its usual low.
              action: Look for pods that are gone, and for node agents that are stuck.
      - alertname: LogweirStreamSilent
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, namespace: silent }
            exp_annotations:
              summary: A stream that always logs has gone silent.
              action: Check that its pods run, and that their node agents reach logweir.

  - name: two replicas, of which b overflows, and changes after seven hours
    interval: 1m
    input_series:
      - { series: 'logweir_build_info{job="w", instance="a"}', values: 1x460 }
      - { series: 'logweir_stream_records_total{job="w", instance="b", step="v", overflow="true"}', values: 0+600x460 }
      - { series: 'logweir_stream_records_total{job="w", instance="b", step="v", tag="displaced"}', values: 0+600x420 stale }
      # It leaves an idle series behind, and gets none on b.
      - { series: 'logweir_stream_records_total{job="w", instance="a", step="v", tag="moved"}', values: 0+600x420 252000x40 }
      # Most of it was on b, where it loses its series.
      - { series: 'logweir_stream_records_total{job="w", instance="a", step="v", tag="split"}', values: 0+60x460 }
      - { series: 'logweir_stream_records_total{job="w", instance="b", step="v", tag="split"}', values: 0+6000x420 stale }
      - { series: 'logweir_stream_records_total{job="w", instance="b", step="v", tag="restarted"}', values: 0+600x420 stale _x3 0+600x36 }
      - { series: 'logweir_stream_records_total{job="w", instance="b", step="v", tag="silent"}', values: 0+600x420 252000x40 }
      # Its replica is not reached, which is another alert.
      - { series: 'logweir_build_info{job="cut", instance="a"}', values: 1x460 }
      - { series: 'up{job="cut", instance="b"}', values: 1x420 0x40 }
      - { series: 'logweir_stream_records_total{job="cut", instance="b", step="v", tag="unseen"}', values: 0+600x420 stale }
    promql_expr_test:
      - expr: count by (alertname, tag) (ALERTS{alertname=~"LogweirStream.*"})
        eval_time: 450m
        exp_samples: [{ value: 1, labels: '{alertname="LogweirStreamSilent", tag="silent"}' }]
    alert_rule_test:
      - alertname: LogweirTooManyStreams
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: info, job: w, step: v }
            exp_annotations:
              summary: v has streams without a series, whose silence goes unnoticed.
              action: Raise its max_series, or give it labels with fewer values.

  - name: what happens each day at hour 8 is news only once
    interval: 1m
    input_series:
      - { series: 'logweir_build_info{job="w"}', values: 1x1960 }
      - { series: 'logweir_stream_bytes_total{job="w", tag="backup"}', values: 0x479 0+60e6x39 2340e6x1399 2340e6+60e6x39 }
      - { series: 'logweir_stream_records_total{job="w", tag="pause"}', values: 0+600x479 288000x39 288000+600x1399 1128000x39 }
      # After days off, it starts at hour 22 and stops at hour 32.
      - { series: 'logweir_stream_records_total{job="w", tag="office"}', values: _x1320 0+600x599 360000x39 }
      - { series: 'logweir_stream_records_total{job="w", tag="silent"}', values: 0+600x1919 1152000x39 }
    promql_expr_test:
      - expr: count by (tag) (ALERTS{alertstate="firing"})
        eval_time: 510m
        exp_samples: [{ value: 1, labels: '{tag="backup"}' }, { value: 1, labels: '{tag="pause"}' }]
      - expr: count by (tag) (count_over_time(ALERTS{alertstate="firing"}[12h]))
        eval_time: 1955m
        exp_samples: [{ value: 1, labels: '{tag="silent"}' }]

  - name: a share of 5xx that rises, one that is always high, and one of few requests
    interval: 1m
    input_series:
      - { series: 'http_responses_total{namespace="rising", code="200"}', values: 0+540x150 }
      - { series: 'http_responses_total{namespace="rising", code="503"}', values: _x120 0+60x30 }
      - { series: 'http_responses_total{namespace="always", code="200"}', values: 0+540x150 }
      - { series: 'http_responses_total{namespace="always", code="500"}', values: 0+60x150 }
      - { series: 'http_responses_total{namespace="few", code="200"}', values: 0+5x150 }
      - { series: 'http_responses_total{namespace="few", code="500"}', values: _x120 0+5x30 }
    alert_rule_test:
      - { alertname: LogweirServerErrorsRising, eval_time: 2h, exp_alerts: [] }
      - alertname: LogweirServerErrorsRising
        eval_time: 150m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: rising }
            exp_annotations:
              summary: 10% of the logged responses are 5xx.
              action: Search the service's logs for the failing requests.

  - name: an outage that fills the buffer in 150 minutes
    interval: 1m
    input_series:
      - { series: 'logweir_output_up{output="logs"}', values: 0x160 }
      - { series: 'logweir_output_up{output="blip"}', values: 1x20 0x5 1x130 }
      - { series: 'logweir_queue_free_bytes{queue="output.logs"}', values: 9437184000-62914560x150 0x10 }
      - { series: 'logweir_queue_free_bytes{queue="parked.logs"}', values: 9437184000-62914560x150 0x10 }
      - { series: 'logweir_queue_free_bytes{queue="output.slow"}', values: 9e9-1e6x160 }
      - { series: 'logweir_queue_free_bytes{queue="output.draining"}', values: 1e6+1e6x160 }
      - { series: 'logweir_queue_full{queue="output.logs"}', values: 0x149 1x10 }
      - { series: 'logweir_queue_oldest_record_age_seconds{queue="output.logs"}', values: 0+60x160 }
      - { series: 'logweir_queue_oldest_record_age_seconds{queue="dead-letters"}', values: 0+60x160 }
    alert_rule_test:
      - alertname: LogweirOutputDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, output: logs }
            exp_annotations:
              summary: The requests of the output logs fail.
              action: The log has the cause. Records wait in the buffer meanwhile.
      - alertname: LogweirBufferFillingUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, queue: output.logs }
            exp_annotations:
              summary: output.logs will be full in 2h 0m 0s.
              action: Mend what holds its records back, or raise buffer.max_size and reload.
      - { alertname: LogweirOldQueuedData, eval_time: 15m, exp_alerts: [] }
      - alertname: LogweirOldQueuedData
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, queue: output.logs }
            exp_annotations:
              summary: A record has waited in output.logs for 30m 0s.
              action: The log tells why. `logweir buffer ls --tag '**'` tells whose records wait.
      - { alertname: LogweirBufferFull, eval_time: 149m, exp_alerts: [] }
      - { alertname: LogweirBufferFillingUp, eval_time: 156m, exp_alerts: [] }
      - alertname: LogweirBufferFull
        eval_time: 156m
        exp_alerts:
          - exp_labels: { severity: critical, queue: output.logs }
            exp_annotations:
              summary: output.logs is full, or its disk refuses writes.
              action: Raise buffer.max_size and reload, or remove junk with `logweir buffer purge`.

  - name: a certificate that is renewed at minute 40
    interval: 1m
    input_series:
      - { series: 'logweir_certificate_expiry_timestamp_seconds{instance="a", file="tls.crt"}', values: 605400x39 7776000x20 }
    alert_rule_test:
      - { alertname: LogweirCertificateExpiring, eval_time: 20m, exp_alerts: [] }
      - alertname: LogweirCertificateExpiring
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, file: tls.crt }
            exp_annotations:
              summary: The certificate that a has from tls.crt expires within a week.
              action: Renew the file. If it is renewed already, the log says why it was refused.
      - { alertname: LogweirCertificateExpiring, eval_time: 50m, exp_alerts: [] }

  - name: faults that come at minute 10 and are mended at minute 20
    interval: 1m
    input_series:
      - { series: 'logweir_queue_records{queue="dead-letters"}', values: 0x9 3x9 0x70 }
      - { series: 'logweir_queue_records{queue="output.logs"}', values: 500x90 }
      - { series: 'logweir_config_current{instance="a"}', values: 1x9 0x9 1x70 }
      - { series: 'up{job="w", instance="b"}', values: 1x9 0x9 1x70 }
      - { series: 'logweir_build_info{job="w", instance="b"}', values: 1x9 stale _x9 1x70 }
      - { series: 'up{job="other", instance="c"}', values: 0x90 }
      # One repair that starts the series, and another at minute 60.
      - { series: 'logweir_opensearch_repaired_records_total{field="user"}', values: _x10 1x49 2x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 50m, exp_samples: [] }
    alert_rule_test:
      - alertname: LogweirDeadLetters
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, queue: dead-letters }
            exp_annotations:
              summary: 3 records were refused and set aside.
              action: See `logweir dead-letters ls`, mend the cause, and replay or purge them.
      - alertname: LogweirReloadFailed
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has refused its new configuration, and runs the old one.
              action: Mend it before the next restart. `logweir reload` gives the cause.
      - alertname: LogweirDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: critical, job: w, instance: b }
            exp_annotations:
              summary: b does not answer.
              action: Read the end of its log. Its buffer is delivered when it starts again.
      - alertname: LogweirRepairs
        eval_time: 18m
        exp_alerts: &repaired
          - exp_labels: { severity: info, field: user }
            exp_annotations:
              summary: OpenSearch refuses a field, which is indexed as text in logweir_repaired.
              action: Rename or convert the field that the labels name, or map it in a template.
      - { alertname: LogweirRepairs, eval_time: 65m, exp_alerts: *repaired }

  - name: the watch of pods and the reader of events
    interval: 1m
    input_series:
      - { series: 'logweir_kubernetes_watch_up{job="w", instance="a", resource="pods"}', values: 1x9 0x30 }
      - { series: 'logweir_kubernetes_watch_up{job="w", instance="b", resource="pods"}', values: 1x9 0x5 1x24 }
      # b takes over from a, and stops after 20 minutes.
      - { series: 'logweir_kubernetes_events_last_success_timestamp_seconds{job="w", instance="a", input="e"}', values: 0+60x5 300x34 }
      - { series: 'logweir_kubernetes_events_last_success_timestamp_seconds{job="w", instance="b", input="e"}', values: 0x5 360+60x14 1200x19 }
    alert_rule_test:
      - { alertname: LogweirKubernetesWatchDown, eval_time: 15m, exp_alerts: [] }
      - alertname: LogweirKubernetesWatchDown
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, instance: a, resource: pods }
            exp_annotations:
              summary: a cannot watch pods, so new ones' records lack metadata.
              action: The log has the cause, under "Kubernetes cannot be watched".
      - { alertname: LogweirEventsUnread, eval_time: 25m, exp_alerts: [] }
      - alertname: LogweirEventsUnread
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning, job: w, input: e }
            exp_annotations:
              summary: No replica reads the cluster's events for the input e.
              action: The replicas' logs have the cause. Mend it before events expire, by default in an hour.

  - name: the volumes of removed replicas
    interval: 1m
    input_series:
      - { series: 'logweir_build_info{job="w", instance="w-0"}', values: 1x60 }
      - { series: 'up{job="w", instance="w-0"}', values: 1x60 }
      # The sweeper is replaced after 10 minutes, and its successor is down from 30.
      - { series: 'up{job="s", instance="a"}', values: 1x10 stale }
      - { series: 'up{job="s", instance="b"}', values: _x12 1x17 0x30 }
      - { series: 'logweir_sweep_current{job="s", instance="a"}', values: 1x10 stale }
      - { series: 'logweir_sweep_current{job="s", instance="b"}', values: _x12 1x17 stale }
      - { series: 'logweir_sweep_current{job="refused", instance="c"}', values: 1x29 0x30 }
      - { series: 'logweir_sweep_volume{job="s", instance="a", claim="data-w-1", state="draining"}', values: 1x10 stale }
      - { series: 'logweir_sweep_volume{job="s", instance="b", claim="data-w-1", state="draining"}', values: _x12 1x17 stale }
      - { series: 'logweir_sweep_volume{job="s", instance="a", claim="data-w-2", state="draining"}', values: 1x10 stale }
      - { series: 'logweir_sweep_volume{job="s", instance="b", claim="data-w-2", state="empty"}', values: _x12 1x17 stale }
      - { series: 'logweir_sweep_volume{job="s", instance="b", claim="data-w-3", state="dead_letters"}', values: _x12 1x17 stale }
    promql_expr_test:
      # A sweeper that is down is no replica that is down.
      - { expr: 'ALERTS{alertname!="LogweirSweeperFailing"}', eval_time: 50m, exp_samples: [] }
    alert_rule_test:
      - alertname: LogweirVolumeStranded
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, job: s, claim: data-w-1 }
            exp_annotations:
              summary: data-w-1 has lost its replica, and may hold undelivered records.
              action: Keep the claim. Its drain Job, or that Job's pod, has the cause.
      - alertname: LogweirVolumeDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, job: s, claim: data-w-3 }
            exp_annotations:
              summary: data-w-3 has lost its replica, and keeps dead letters or damaged frames.
              action: Its drain Job's log says which. Scale up to replay dead letters, or delete the claim.
      - { alertname: LogweirSweeperFailing, eval_time: 29m, exp_alerts: [] }
      - alertname: LogweirSweeperFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: s }
            exp_annotations:
              summary: s fails or is gone, so removed replicas' volumes are not drained.
              action: Read its log, and do not scale down meanwhile.
          - exp_labels: { severity: warning, job: refused }
            exp_annotations:
              summary: refused fails or is gone, so removed replicas' volumes are not drained.
              action: Read its log, and do not scale down meanwhile.
