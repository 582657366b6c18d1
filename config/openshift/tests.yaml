config: logweir.yaml
tests:
  - name: a container's line gets a host name, a message, a time and a fingerprint
    send:
      - tag: kubernetes.var.log.pods.shop
        time: "2026-03-01T12:00:00.123456789Z"
        record:
          log: card declined
          kubernetes: { namespace_name: shop, host: node-1, pod_id: 5f1c, container_name: web }
    expect:
      application:
        - index: app-2026.03.01
          record:
            message: card declined
            hostname: node-1
            "@timestamp": "2026-03-01T12:00:00.123456789Z"
            fingerprint: 2b94111d67d792bc3fbae7d8a77fb5e160fdb7f0c4dcfec0e29080f7fd9fbcfe
            kubernetes: { namespace_name: shop, host: node-1, pod_id: 5f1c, container_name: web }

  - name: a time that is there stays, and labels lose their dots
    send:
      - tag: kubernetes.var.log.pods.shop
        record:
          "@timestamp": "2026-01-01T00:00:00Z"
          kubernetes: { namespace_name: openshifty, labels: { app: a, app.kubernetes.io/name: b } }
    expect:
      application:
        - contains:
            "@timestamp": "2026-01-01T00:00:00Z"
            kubernetes: { labels: { app: a, app_kubernetes_io/name: b } }

  - name: the cluster's own containers are infrastructure
    send:
      - { tag: kubernetes.a, record: { log: a, kubernetes: { namespace_name: openshift-dns } } }
      - { tag: kubernetes.b, record: { log: b, kubernetes: { namespace_name: default } } }
    expect:
      infrastructure:
        - { tag: infrastructure.container, index: infra-2026.01.01, contains: { message: a } }
        - { tag: infrastructure.container, contains: { message: b } }

  - name: the event router's message is parsed and kept
    send:
      - tag: kubernetes.var.log.pods.eventrouter
        record:
          log: '{"verb":"ADDED","event":{"reason":"Pulled","count":2}}'
          kubernetes: { namespace_name: openshift-logging, container_name: kube-eventrouter }
    expect:
      infrastructure:
        - tag: infrastructure.kube-eventrouter
          contains:
            message: '{"verb":"ADDED","event":{"reason":"Pulled","count":2}}'
            kubernetes_event: { verb: ADDED, event: { reason: Pulled, count: 2 } }

  - name: a tenant's container of that name stays in the application index
    send:
      - { tag: kubernetes.a, record: { log: "{}", kubernetes: { namespace_name: shop, container_name: eventrouter } } }
    expect:
      application:
        - contains: { message: "{}" }

  - name: journal records are mapped, and retagged by their source
    send:
      - tag: journal
        record:
          MESSAGE: pod started
          _HOSTNAME: node-1
          _SYSTEMD_UNIT: kubelet.service
          _PID: "812"
          SYSLOG_FACILITY: "3"
          SYSLOG_IDENTIFIER: kubenswrapper
      - { tag: journal, record: { MESSAGE: link up, _TRANSPORT: kernel } }
      - { tag: journal, record: { MESSAGE: session opened, _SYSTEMD_UNIT: sshd.service } }
    expect:
      infrastructure:
        - tag: journal.kubelet
          record:
            message: pod started
            hostname: node-1
            systemd: { unit: kubelet.service, pid: "812", facility: "3", identifier: kubenswrapper }
        - { tag: journal.kernel, contains: { message: link up } }
        - { tag: journal.system, contains: { systemd: { unit: sshd.service } } }

  - name: audit records take their own time
    send:
      - tag: k8s-audit.log
        record: { log: '{"verb":"get","requestReceivedTimestamp":"2025-12-30T08:00:01.250000Z"}' }
      - tag: openshift-audit.log
        record: { log: '{"verb":"list","requestReceivedTimestamp":"2025-12-31T08:00:02Z"}' }
      - tag: linux-audit.log
        record: { log: "type=SYSCALL msg=audit(1767168003.123:4711): arch=c000003e success=yes" }
      - tag: ovn-audit.log
        record: { log: "2025-12-31T08:00:04.567Z|00004|acl_log(ovn_pinctrl0)|INFO|verdict=drop" }
    expect:
      audit:
        - time: "2025-12-30T08:00:01.25Z"
          index: audit-2025.12.30
          record: { verb: get, requestReceivedTimestamp: "2025-12-30T08:00:01.250000Z" }
        - { time: "2025-12-31T08:00:02Z", contains: { verb: list } }
        - { time: "2025-12-31T08:00:03.123Z", contains: { audit_type: SYSCALL, audit_serial: "4711" } }
        - time: "2025-12-31T08:00:04.567Z"
          record: { message: "2025-12-31T08:00:04.567Z|00004|acl_log(ovn_pinctrl0)|INFO|verdict=drop" }
