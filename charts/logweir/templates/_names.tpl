{{/*
At most 52 characters, since a pod's revision label and a Job's name add 11 and may have 63. A
longer name ends in a digest, so that two releases stay apart.
*/}}
{{- define "logweir.name" -}}
{{- $name := contains "logweir" .Release.Name | ternary .Release.Name (print .Release.Name "-logweir") -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 52 -}}
{{- $name = printf "%s-%s" (trunc 45 $name | trimAll "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "logweir.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "logweir.name" .) -}}
{{- end -}}

{{- define "logweir.releaseLabels" -}}
app.kubernetes.io/name: logweir
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* Takes the root and `server`, `sweeper` or `drain`. Selectors are immutable: never change it. */}}
{{- define "logweir.selector" -}}
{{ include "logweir.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root, the component, the name's suffix, and optionally labels and annotations. */}}
{{- define "logweir.metadata" -}}
{{- $root := .root -}}
{{- $own := include "logweir.selector" (list $root (.component | default "server")) | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ := set $own "helm.sh/chart" (printf "logweir-%s" $root.Chart.Version | replace "+" "_") -}}
metadata:
  name: {{ .name | default (print (include "logweir.name" $root) (.suffix | default "")) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ quote $root.Release.Namespace }}
  {{- end }}
  labels: {{- merge $own (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "logweir.anyAddress" -}}
{{- ternary "[::]" "0.0.0.0" .Values.ipv6 -}}
{{- end -}}
