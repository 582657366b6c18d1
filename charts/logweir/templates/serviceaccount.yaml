{{- $account := include "logweir.serviceAccount" . }}
{{- /* Releases of one name in two namespaces must not share a cluster role. */}}
{{- $prefix := printf "%s:%s" .Release.Namespace (include "logweir.name" .) }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "logweir.metadata" (dict "root" . "name" $account "annotations" .Values.serviceAccount.annotations) }}
automountServiceAccountToken: false
{{- end }}
{{- if .Values.rbac.metadata }}
{{ include "logweir.grant" (dict "root" . "account" $account "clusterWide" true "name" (print $prefix ":metadata") "rules" (include "logweir.metadataRules" .)) }}
{{- end }}
{{- if .Values.rbac.events }}
{{ include "logweir.grant" (dict "root" . "account" $account "clusterWide" true "name" (print $prefix ":events") "rules" (include "logweir.eventRules" .)) }}
{{ include "logweir.grant" (dict "root" . "account" $account "suffix" "-leases" "rules" (include "logweir.leaseRules" .)) }}
{{- end }}
