# Recording and alert rules for Prometheus. docs/monitoring.md explains them.
#
# A stream is what a `volume` step's labels name, summed over the replicas. If your targets
# differ in other labels than `instance` and `pod`, add those to each `without`.
groups:
  - name: logweir-rates
    interval: 1m
    rules:
      - record: logweir:stream_records:rate5m
        expr: sum without (instance, pod) (rate(logweir_stream_records_total{overflow=~"|true"}[5m]))
      - record: logweir:stream_bytes:rate5m
        expr: sum without (instance, pod) (rate(logweir_stream_bytes_total{overflow=~"|true"}[5m]))

      - record: logweir:replicas:count
        expr: count by (job) (logweir_build_info)
      # On these replicas, a stream without a series may be logging all the same.
      - record: logweir:overflow_records:rate5m
        expr: rate(logweir_stream_records_total{overflow="true"}[5m]) > 0

      # http_responses_total comes from config/access-logs.yaml.
      - record: logweir:http_responses:rate5m
        expr: sum without (instance, pod, code) (rate(http_responses_total[5m]))
      - record: logweir:http_5xx:ratio_rate5m
        expr: |
          (
            sum without (instance, pod, code) (rate(http_responses_total{code=~"5.."}[5m]))
            or 0 * logweir:http_responses:rate5m
          ) / (logweir:http_responses:rate5m > 0)

      # It has a value only while the room is shrinking.
      - record: logweir:queue_time_to_full:seconds
        expr: |
          logweir_queue_free_bytes{queue=~"output[.].*|dead-letters"}
          / -(deriv(logweir_queue_free_bytes[15m]) < 0)

  # What is usual: the day that ended an hour ago, so that a change does not hide itself.
  # Quantiles span the daily rhythm, and forget an incident of under 70 minutes.
  - name: logweir-baselines
    interval: 4m
    rules:
      - record: logweir:stream_bytes:usual_high
        expr: quantile_over_time(0.95, logweir:stream_bytes:rate5m[1d] offset 1h)
      # A stream that was not there all day may well be a job that ends, or keep office hours.
      - record: logweir:stream_records:usual_low
        expr: |
          quantile_over_time(0.05, logweir:stream_records:rate5m{overflow=""}[1d] offset 1h)
          and logweir:stream_records:rate5m offset 6h
          and (
            count_over_time(logweir:stream_records:rate5m[1d] offset 1h)
            > on (job) group_left 0.97 * count_over_time(logweir:replicas:count[1d] offset 1h)
          )
      - record: logweir:http_5xx:usual_ratio
        expr: quantile_over_time(0.5, logweir:http_5xx:ratio_rate5m[1d] offset 1h)

  - name: logweir-streams
    interval: 1m
    rules:
      # That of the streams whose traffic is all in sight: each replica answers, and those that
      # overflow have a series for the stream.
      - record: logweir:stream_records:expected_low
        expr: |
          (
            logweir:stream_records:usual_low unless on (job, step) logweir:overflow_records:rate5m
            or logweir:stream_records:usual_low and (
              count without (instance, pod) (
                logweir_stream_records_total{overflow=""}
                and on (job, instance, step) logweir:overflow_records:rate5m
              ) == on (job, step) group_left count by (job, step) (logweir:overflow_records:rate5m)
            )
          )
          and on (job) logweir:replicas:count
          unless on (job) up == 0

      # A stream without a past counts too, once any stream has one. What happened at this time
      # yesterday or a week ago, such as a nightly job, is no news here or in the next two alerts.
      - alert: LogweirStreamSurge
        expr: |
          (logweir:stream_bytes:rate5m > 50e3)
          and on (job) logweir:stream_bytes:usual_high
          unless logweir:stream_bytes:rate5m <= 3 * logweir:stream_bytes:usual_high
          unless logweir:stream_bytes:rate5m <= 3 * max_over_time(logweir:stream_bytes:rate5m[2h] offset 23h)
          unless logweir:stream_bytes:rate5m <= 3 * max_over_time(logweir:stream_bytes:rate5m[2h] offset 167h)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A stream logs {{ $value | humanize }}B/s, over three times its usual high.
          action: See what it logs, and tell its owner.

      - alert: LogweirStreamSlump
        expr: |
          (logweir:stream_records:rate5m > 0) < (logweir:stream_records:expected_low > 1) / 4
          unless logweir:stream_records:rate5m >= min_over_time(logweir:stream_records:rate5m[2h] offset 23h) / 4
          unless logweir:stream_records:rate5m >= min_over_time(logweir:stream_records:rate5m[2h] offset 167h) / 4
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A stream logs {{ $value | humanize }} records/s, under a quarter of its usual low.
          action: Look for pods that are gone, and for node agents that are stuck.

      # `unless` also covers a series that has expired, or has not come back after a restart.
      - alert: LogweirStreamSilent
        expr: |
          logweir:stream_records:expected_low > 0.01
          unless logweir:stream_records:rate5m > 0
          unless min_over_time(logweir:stream_records:rate5m[2h] offset 23h) == 0
          unless min_over_time(logweir:stream_records:rate5m[2h] offset 167h) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A stream that always logs has gone silent.
          action: Check that its pods run, and that their node agents reach logweir.

      - alert: LogweirTooManyStreams
        expr: sum by (job, step) (logweir:overflow_records:rate5m)
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.step }} has streams without a series, whose silence goes unnoticed."
          action: Raise its max_series, or give it labels with fewer values.

      - alert: LogweirServerErrorsRising
        expr: |
          (logweir:http_5xx:ratio_rate5m > 0.05)
          and logweir:http_responses:rate5m > 1
          unless logweir:http_5xx:ratio_rate5m <= 2 * logweir:http_5xx:usual_ratio
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the logged responses are 5xx."
          action: Search the service's logs for the failing requests.

  - name: logweir-pipeline
    interval: 1m
    rules:
      - alert: LogweirDown
        expr: up == 0 and on (job, instance) last_over_time(logweir_build_info[1d])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read the end of its log. Its buffer is delivered when it starts again.

      # A pod that is deleted or not ready may leave the targets, and is then not even down.
      - alert: LogweirGone
        expr: max_over_time(logweir:replicas:count[1d]) unless on (job) (up or logweir_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The job {{ $labels.job }} has no replica left.
          action: Find out why its pods are gone, or why Prometheus does not find them.

      - alert: LogweirOutputDown
        expr: logweir_output_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The requests of the output {{ $labels.output }} fail.
          action: The log has the cause. Records wait in the buffer meanwhile.

      - alert: LogweirBufferFillingUp
        expr: 0 < logweir:queue_time_to_full:seconds < 4 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} will be full in {{ $value | humanizeDuration }}."
          action: Mend what holds its records back, or raise buffer.max_size and reload.

      - alert: LogweirBufferFull
        expr: logweir_queue_full{queue=~"output[.].*|dead-letters"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} is full, or its disk refuses writes."
          action: Raise buffer.max_size and reload, or remove junk with `logweir buffer purge`.

      - alert: LogweirOldQueuedData
        expr: logweir_queue_oldest_record_age_seconds{queue!="dead-letters"} > 15 * 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A record has waited in {{ $labels.queue }} for {{ $value | humanizeDuration }}.
          action: The log tells why. `logweir buffer ls --tag '**'` tells whose records wait.

      # It stays until someone has dealt with them, also across restarts.
      - alert: LogweirDeadLetters
        expr: logweir_queue_records{queue="dead-letters"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} records were refused and set aside."
          action: See `logweir dead-letters ls`, mend the cause, and replay or purge them.

      # A series starts with its first repairs, which `increase` does not see.
      - alert: LogweirRepairs
        expr: |
          increase(logweir_opensearch_repaired_records_total[30m]) > 0
          or (
            logweir_opensearch_repaired_records_total > 0
            unless logweir_opensearch_repaired_records_total offset 30m
          )
        labels: { severity: info }
        annotations:
          summary: OpenSearch refuses a field, which is indexed as text in logweir_repaired.
          action: Rename or convert the field that the labels name, or map it in a template.

      - alert: LogweirCertificateExpiring
        # Issuers renew with a third of the life left. Lower this for lives under three weeks.
        expr: logweir_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The certificate that {{ $labels.instance }} has from {{ $labels.file }} expires within a week."
          action: Renew the file. If it is renewed already, the log says why it was refused.

      - alert: LogweirReloadFailed
        expr: logweir_config_current == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has refused its new configuration, and runs the old one."
          action: Mend it before the next restart. `logweir reload` gives the cause.

  - name: logweir-kubernetes
    interval: 1m
    rules:
      - alert: LogweirKubernetesWatchDown
        expr: logweir_kubernetes_watch_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}, so new ones' records lack metadata."
          action: The log has the cause, under "Kubernetes cannot be watched".

      # The reader moves it every minute, also in a quiet cluster.
      - alert: LogweirEventsUnread
        expr: time() - max by (job, input) (logweir_kubernetes_events_last_success_timestamp_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No replica reads the cluster's events for the input {{ $labels.input }}.
          action: The replicas' logs have the cause. Mend it before events expire, by default in an hour.

  # From `logweir sweep`. Scrape it as a job of its own, or the rules above take it for a replica.
  - name: logweir-sweeper
    interval: 1m
    rules:
      # The range bridges a restart of the sweeper, and a change of state.
      - alert: LogweirVolumeStranded
        expr: max by (job, claim) (max_over_time(logweir_sweep_volume{state=~"stopping|draining"}[3m]))
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.claim }} has lost its replica, and may hold undelivered records."
          action: Keep the claim. Its drain Job, or that Job's pod, has the cause.

      - alert: LogweirVolumeDeadLetters
        expr: max by (job, claim) (logweir_sweep_volume{state="dead_letters"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.claim }} has lost its replica, and keeps dead letters or damaged frames."
          action: Its drain Job's log says which. Scale up to replay dead letters, or delete the claim.

      - alert: LogweirSweeperFailing
        expr: |
          group by (job) (last_over_time(logweir_sweep_current[1d]))
          unless on (job) logweir_sweep_current == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} fails or is gone, so removed replicas' volumes are not drained."
          action: Read its log, and do not scale down meanwhile.
