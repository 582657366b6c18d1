# Values for Fluent Bit's own chart, fluent/fluent-bit, whose DaemonSet then feeds logweir.

env:
  # The Service of the release `logweir` in the same namespace, or else NAME.NAMESPACE.svc.
  - { name: LOGWEIR_HOST, value: logweir }

# Offsets and unacked chunks are kept on the node, so that they outlast the pod.
daemonSetVolumes:
  - { name: logs, hostPath: { path: /var/log } }
  - { name: state, hostPath: { path: /var/lib/fluent-bit, type: DirectoryOrCreate } }
daemonSetVolumeMounts:
  - { name: logs, mountPath: /var/log, readOnly: true }
  - { name: state, mountPath: /var/lib/fluent-bit }

tolerations: [{ operator: Exists }]

# With SELinux, as on OpenShift, the agent may otherwise use neither folder:
# securityContext: { runAsUser: 0, privileged: true }
# openShift: { enabled: true }

config:
  service: |
    [SERVICE]
        Flush         1
        Parsers_File  /fluent-bit/etc/parsers.conf
        HTTP_Server   On
        HTTP_Listen   0.0.0.0
        HTTP_Port     2020
        Health_Check  On
        storage.path  /var/lib/fluent-bit/chunks
        # By default a retry may wait for half an hour.
        scheduler.base 1
        scheduler.cap  30

  inputs: |
    [INPUT]
        Name             tail
        Path             /var/log/containers/*.log
        # In an outage the agent logs each retry of each chunk, which would push the pods' lines out.
        Exclude_Path     /var/log/containers/${HOSTNAME}_*.log
        Tag              kube.*
        multiline.parser cri, docker
        DB               /var/lib/fluent-bit/offsets.db
        # A new file may get the inode of a deleted one, and would get its offset too.
        DB.compare_filename On
        storage.type     filesystem
        # Or the first lines of a container that started before the agent would be left out.
        Read_from_Head   On
        # By default it looks once a minute, and misses a pod that is deleted sooner.
        Refresh_Interval 5
        # Time to read the rest of a rotated file.
        Rotate_Wait      30
        # Runtimes split lines at 16 KiB. One past this size would otherwise end its file's tailing.
        Buffer_Max_Size  1M
        Skip_Long_Lines  On

  filters: |
    [FILTER]
        Name        kubernetes
        Match       kube.*
        # The default leaves a pod with a large spec without metadata.
        Buffer_Size 0

  outputs: |
    [OUTPUT]
        Name                 forward
        Match                *
        Host                 ${LOGWEIR_HOST}
        Port                 24224
        # logweir acks once the records are synced. Without acks, a crash loses them unnoticed.
        Require_ack_response On
        # The default is one retry.
        Retry_Limit          no_limits
        # By the nanoseconds logweir recognises a chunk that is sent again, and indexes it once.
        Time_as_Integer      Off
        # logweir ends old connections itself, which spreads them over its replicas.
        net.keepalive        On
        # Notices a dead node. A timeout would also hit a replica that is only slowing its senders.
        net.tcp_keepalive          On
        net.tcp_keepalive_time     30
        net.tcp_keepalive_interval 10
        net.tcp_keepalive_probes   3
        # Past this the oldest chunks are DELETED, so that the node's disk does not fill. Fluent Bit
        # cannot pause instead: storage.pause_on_chunks_overlimit does not count chunks on disk.
        storage.total_limit_size   10G
