{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
{{ include "logweir.metadata" (dict "root" .) }}
data: {{- include "logweir.configData" . | nindent 2 }}
{{- end }}
