{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "logweir.metadata" (dict "root" $) }}
spec:
  # Also the sweeper and its Jobs, which need the replicas' way out.
  podSelector:
    matchLabels: {{- include "logweir.releaseLabels" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  # A rule with an empty `from` would admit everybody.
  ingress:
    {{- with .from }}
    - from: {{ toJson . }}
      ports:
        {{- range include "logweir.ports" $ | fromYamlArray }}
        - { port: {{ .port }}, protocol: {{ .protocol }} }
        {{- end }}
    {{- end }}
    {{- with .metricsFrom }}
    - from: {{ toJson . }}
      ports: [{ port: {{ int $.Values.httpPort }}, protocol: TCP }]
    {{- end }}
  {{- with .egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
