{{- include "logweir.validateTwinPorts" . }}
{{- $ports := include "logweir.ports" . | fromYamlArray }}
apiVersion: v1
kind: Service
{{ include "logweir.metadata" (dict "root" . "annotations" .Values.service.annotations) }}
spec:
  {{- range $key, $value := omit .Values.service "annotations" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if .Values.ipv6 }}
  ipFamilyPolicy: PreferDualStack
  {{- end }}
  selector: {{- include "logweir.selector" (list . "server") | nindent 4 }}
  ports:
    {{- range $ports }}
    - { name: {{ quote .name }}, port: {{ .servicePort }}, targetPort: {{ quote .name }}, protocol: {{ .protocol }} }
    {{- end }}
---
# Its name resolves to the replicas that are ready.
apiVersion: v1
kind: Service
{{ include "logweir.metadata" (dict "root" . "suffix" "-headless") }}
spec:
  clusterIP: None
  selector: {{- include "logweir.selector" (list . "server") | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.httpPort }}, targetPort: http, protocol: TCP }
    {{- range $ports }}
    - { name: {{ quote .name }}, port: {{ .port }}, targetPort: {{ quote .name }}, protocol: {{ .protocol }} }
    {{- end }}
