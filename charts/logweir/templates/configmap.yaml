{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
{{ include "logweir.metadata" (dict "root" .) }}
{{ include "logweir.configData" . }}
{{- end }}
