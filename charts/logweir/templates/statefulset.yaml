{{- include "logweir.validate" . }}
{{- $name := include "logweir.name" . }}
{{- $selector := include "logweir.selector" (list . "server") | fromYaml }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if .Values.restartOnChange }}
{{- $_ := include "logweir.configData" . | sha256sum | set $annotations "logweir/config-digest" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "logweir.metadata" (dict "root" .) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- else }}
  {{- /*
  To take the field away would scale to one replica, unless Helm applies on the server and the
  autoscaler has come to own it. From then on, to keep it would make a rollback conflict.
  */}}
  {{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  {{- $ways := list }}
  {{- range .metadata.managedFields }}
  {{- $ways = append $ways (.subresource | default .operation) }}
  {{- end }}
  {{- if not (and (has "Apply" $ways) (has "scale" $ways)) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  {{- end }}
  serviceName: {{ $name }}-headless
  # Replicas share nothing, so one that cannot start must not hold up the others.
  podManagementPolicy: Parallel
  # Lets senders find a replaced replica before the next one stops.
  minReadySeconds: 10
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "logweir.podLabels" (list . "server") | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "logweir.dataPod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.shutdownGraceSeconds 10 }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ .labelSelector | default (dict "matchLabels" $selector) | set (deepCopy .) "labelSelector" | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: logweir
          args:
            - --config=/etc/logweir/{{ .Values.configFile }}
            - --http={{ include "logweir.anyAddress" . }}:{{ int .Values.httpPort }}
            - --shutdown-grace={{ int .Values.shutdownGraceSeconds }}s
            {{- with .Values.maxConnectionAge }}
            - --max-connection-age={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "logweir.dataContainer" . | nindent 10 }}
          ports:
            - { name: http, containerPort: {{ int .Values.httpPort }}, protocol: TCP }
            {{- range include "logweir.ports" . | fromYamlArray }}
            - { name: {{ quote .name }}, containerPort: {{ .port }}, protocol: {{ .protocol }} }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 }}
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with int .Values.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: { seconds: {{ . }} }
          {{- end }}
  # Immutable, so it has no label that changes with the version.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        # A claim gets the selector's labels, by which Argo CD may take it for a stray object of its own.
        annotations: { argocd.argoproj.io/sync-options: "Prune=false,Delete=false" }
      spec:
        {{- with .Values.persistence }}
        accessModes: [{{ .accessMode }}]
        resources:
          requests: { storage: {{ quote .size }} }
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        {{- end }}
