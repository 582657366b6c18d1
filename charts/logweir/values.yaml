# docs/helm.md explains the chart. It needs `image.repository`, and one of `opensearch.url`,
# `config` and `existingConfigMap`.

image:
  repository: "" # Where you pushed the image that the Dockerfile builds.
  tag: "" # The chart's appVersion, if empty.
  digest: "" # Comes before the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# In place of RELEASE-logweir. Changing it leaves the claims behind.
fullnameOverride: ""

# The built-in configuration: Forward and OTLP in, volume by namespace, and this output.
opensearch:
  url: ""
  index: "" # logs-%Y.%m.%d, if empty.
  credentialsSecret: "" # With the keys `username` and `password`.
  caSecret: "" # With the key `ca.crt`.
  clientCertSecret: "" # With the keys `tls.crt` and `tls.key`.

# Your own configuration: text in any dialect (--set-file config=FILE), or a map.
config: null
# Scripts and included files, by their path from the configuration: `enrich.lua`, `conf.d/a.conf`.
files: {}
# In place of both, a ConfigMap that you manage.
existingConfigMap: ""
# The configuration's name in /etc/logweir. The dialect does not depend on it.
configFile: logweir.yaml
# Replaces the pods when `config` or `files` change. Otherwise they reload.
restartOnChange: false

# Names of existing Secrets. Each key becomes the file /etc/logweir-secrets/NAME/KEY.
secrets: []
env: []
envFrom: []
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

# Where the configuration listens. Each has a `port`, and may have a `protocol` and another
# `servicePort`. `null` removes one. So does `false`, which also works in a parent chart's values.
ports:
  forward: { port: 24224 }
  otlp: { port: 4318 }
# Metrics, probes and the status page. Only the headless Service has this port.
httpPort: 24231
# That port and the built-in inputs listen on IPv6 too.
ipv6: false

service:
  type: ClusterIP
  annotations: {}
  externalTrafficPolicy: ""
  loadBalancerSourceRanges: []

replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  targetCPUUtilizationPercentage: 70
  metrics: [] # In place of that target.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{ type: Pods, value: 1, periodSeconds: 300 }]

# Kubernetes refuses to change these in an upgrade.
persistence:
  size: 20Gi
  storageClass: "" # The cluster's default, if empty.
  accessMode: ReadWriteOnce # ReadWriteOncePod, if the CSI driver has it.

resources:
  requests: { cpu: 500m, memory: 256Mi }
  limits: { memory: 1Gi }

# Senders connect again after about this long, and so find new replicas. Empty leaves it to the
# configuration.
maxConnectionAge: 5m
# How long a replica may take to open its buffer.
startupSeconds: 1800
# A stopping replica serves on for this long, while its endpoints are withdrawn,
preStopSeconds: 5
# and then has this long to finish and deliver.
shutdownGraceSeconds: 45

# true leaves user and group ids to OpenShift; false sets 65532; auto asks the cluster.
openshift: auto
# Laid over the restricted contexts of all pods.
podSecurityContext: {}
securityContext: {}

serviceAccount:
  create: true
  name: ""
  annotations: {}
  mountToken: false # It is mounted anyway with one of `rbac`.
rbac:
  metadata: false # For the `kubernetes` step: read all pods and namespaces.
  events: false # For the `kubernetes_events` input: read all events, and hold leases here.

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One without a `labelSelector` gets that of the replicas.
topologySpreadConstraints:
  - { topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway }
  - { topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway }
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1 # Unlike a minimum, it lets the node of an only replica be drained.

# Has a Job deliver what is left on the volume of each removed replica.
sweeper:
  enabled: true
  every: 10s
  patience: 5m # A Job's pod gives up after this long without progress, and another follows.
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 256Mi }

networkPolicy:
  enabled: false
  from: [{ namespaceSelector: {} }] # Who may send.
  metricsFrom: [{ namespaceSelector: {} }] # Who may reach `httpPort`.
  egress: [] # With any rule, all pods of the release may reach only what the rules name.

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }
  annotations: {}
