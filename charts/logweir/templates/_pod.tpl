{{/* What the specs of all pods have. */}}
{{- define "logweir.anyPod" -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- $mode := toString .Values.openshift -}}
{{- $isDetected := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- if not (or (eq $mode "true") (and (eq $mode "auto") $isDetected)) -}}
{{- $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532) -}}
{{- end -}}
securityContext: {{- mergeOverwrite $context .Values.podSecurityContext | toYaml | nindent 2 }}
# Links to a Service named logweir would be LOGWEIR_* variables.
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{/* For the pods that are no replicas, which rules about other pods could keep from any node. */}}
{{- define "logweir.nodeAffinity" -}}
affinity: {{ pick .Values.affinity "nodeAffinity" | toJson }}
{{- end -}}

{{- define "logweir.anyContainer" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext: {{- mergeOverwrite $context .Values.securityContext | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Takes the root and the component. */}}
{{- define "logweir.podLabels" -}}
{{- merge (include "logweir.selector" . | fromYaml) (first .).Values.podLabels | toYaml -}}
{{- end -}}

{{- define "logweir.secrets" -}}
{{- with .Values.opensearch -}}
{{- list .credentialsSecret .caSecret .clientCertSecret | concat $.Values.secrets | compact | uniq | toJson -}}
{{- end -}}
{{- end -}}

{{/* What a replica and a draining Job share, so that both deliver alike. Neither names the claim. */}}
{{- define "logweir.dataPod" -}}
{{ include "logweir.anyPod" . }}
serviceAccountName: {{ include "logweir.serviceAccount" . | quote }}
automountServiceAccountToken: {{ or .Values.rbac.metadata .Values.rbac.events .Values.serviceAccount.mountToken }}
volumes:
  - name: config
    configMap:
      name: {{ .Values.existingConfigMap | default (include "logweir.name" .) | quote }}
      {{- /* Only for folders, since a list of items makes each new file a restart. */}}
      {{- if keys .Values.files | join "" | contains "/" }}
      items:
        {{- range keys .Values.files | sortAlpha | concat (list .Values.configFile) }}
        - { key: {{ include "logweir.fileKey" . | quote }}, path: {{ quote . }} }
        {{- end }}
      {{- end }}
  {{- range $index, $name := include "logweir.secrets" . | fromJsonArray }}
  - name: secret-{{ $index }}
    secret: { secretName: {{ quote $name }} }
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "logweir.dataContainer" -}}
{{ include "logweir.anyContainer" . }}
resources: {{- toYaml .Values.resources | nindent 2 }}
env:
  # Below the volume's root, which belongs to root and may hold lost+found.
  - { name: LOGWEIR_DATA_DIR, value: /var/lib/logweir/data }
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
# No subPath, under which a file would never change.
volumeMounts:
  - { name: data, mountPath: /var/lib/logweir }
  - { name: config, mountPath: /etc/logweir, readOnly: true }
  {{- range $index, $name := include "logweir.secrets" . | fromJsonArray }}
  - { name: secret-{{ $index }}, mountPath: /etc/logweir-secrets/{{ $name }}, readOnly: true }
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* The sweeper adds the name, the claim and the failure policy. */}}
{{- define "logweir.drainJob" -}}
apiVersion: batch/v1
kind: Job
metadata:
  labels: {{- include "logweir.selector" (list . "drain") | nindent 4 }}
spec:
  # Its successor goes on where it ended. So a Job that cannot start gives way to a mended one.
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels: {{- include "logweir.podLabels" (list . "drain") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "logweir.dataPod" . | nindent 6 }}
      {{- include "logweir.nodeAffinity" . | nindent 6 }}
      # A returning replica waits for the volume, and being killed loses nothing.
      terminationGracePeriodSeconds: 5
      containers:
        - name: drain
          args:
            - drain
            - --config=/etc/logweir/{{ .Values.configFile }}
            - --expect-empty
            - --patience={{ .Values.sweeper.patience }}
          {{- include "logweir.dataContainer" . | nindent 10 }}
{{ end -}}
