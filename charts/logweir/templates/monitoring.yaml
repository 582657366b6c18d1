{{- if .Values.serviceMonitor.enabled }}
{{- /* A job each: the rules take every target of the replicas' job for a replica. */}}
{{- range $component, $suffix := dict "server" "" "sweeper" "-sweeper" }}
{{- if or (eq $component "server") $.Values.sweeper.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "logweir.metadata" (dict "root" $ "component" $component "suffix" $suffix "labels" $.Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "logweir.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $.Values.serviceMonitor.interval }}
      honorLabels: true
      relabelings:
        - { action: replace, targetLabel: job, replacement: "{{ $.Release.Namespace }}/{{ include "logweir.name" $ }}{{ $suffix }}" }
        # Unlike its address, a replica's name outlasts its pod.
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
        # A stream without these labels would get those of logweir's own pod.
        - { action: labeldrop, regex: namespace|pod|container|service|endpoint }
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "logweir.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "logweir.metadata" (dict "root" $ "suffix" "-dashboard" "labels" .labels "annotations" .annotations) }}
data:
  logweir.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
