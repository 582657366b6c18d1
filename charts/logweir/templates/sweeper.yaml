{{- if .Values.sweeper.enabled }}
{{- $name := print (include "logweir.name" .) "-sweeper" }}
{{- $part := dict "root" . "component" "sweeper" "name" $name }}
apiVersion: v1
kind: ServiceAccount
{{ include "logweir.metadata" $part }}
automountServiceAccountToken: false
{{ include "logweir.grant" (dict "root" . "component" "sweeper" "name" $name "account" $name "rules" (include "logweir.sweeperRules" .)) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "logweir.metadata" $part }}
data:
  job.json: {{ include "logweir.drainJob" . | fromYaml | toPrettyJson | quote }}
---
apiVersion: v1
kind: Service
{{ include "logweir.metadata" $part }}
spec:
  clusterIP: None
  selector: {{- include "logweir.selector" (list . "sweeper") | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.httpPort }}, targetPort: http, protocol: TCP }
---
apiVersion: apps/v1
kind: Deployment
{{ include "logweir.metadata" $part }}
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "logweir.selector" (list . "sweeper") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "logweir.podLabels" (list . "sweeper") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "logweir.anyPod" . | nindent 6 }}
      {{- include "logweir.nodeAffinity" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      volumes:
        - name: job
          configMap: { name: {{ $name }} }
      containers:
        - name: sweeper
          args:
            - sweep
            - --statefulset={{ include "logweir.name" . }}
            - --job=/etc/logweir/job.json
            - --every={{ .Values.sweeper.every }}
            - --http={{ include "logweir.anyAddress" . }}:{{ int .Values.httpPort }}
          {{- include "logweir.anyContainer" . | nindent 10 }}
          resources: {{- toYaml .Values.sweeper.resources | nindent 12 }}
          volumeMounts:
            - { name: job, mountPath: /etc/logweir, readOnly: true }
          ports:
            - { name: http, containerPort: {{ int .Values.httpPort }}, protocol: TCP }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
{{- end }}
