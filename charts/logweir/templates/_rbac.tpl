{{/* Takes what logweir.metadata does, with `rules` and `account`. */}}
{{- define "logweir.grant" -}}
{{- $kind := .clusterWide | default false | ternary "ClusterRole" "Role" -}}
{{- $metadata := include "logweir.metadata" . -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ (fromYaml $metadata).metadata.name | quote }}
subjects:
  - { kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }} }
{{- end -}}

{{- define "logweir.metadataRules" -}}
- { apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch] }
{{- end -}}

{{- define "logweir.eventRules" -}}
- { apiGroups: [""], resources: [events], verbs: [list, watch] }
{{- end -}}

{{- define "logweir.leaseRules" -}}
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
{{- end -}}

{{- define "logweir.sweeperRules" -}}
- { apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ include "logweir.name" . | quote }}], verbs: [get] }
- { apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [list] }
- { apiGroups: [batch], resources: [jobs], verbs: [list, create, patch, delete] }
{{- end -}}
