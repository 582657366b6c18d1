# logweir and OpenSearch on one host, reachable only from it. See docs/hosts.md.
name: logweir

services:
  logweir:
    build: ../..
    image: logweir
    pull_policy: build
    command: [-c, /etc/logweir/logweir.yaml]
    ports:
      - 127.0.0.1:24224:24224 # Forward
      - 127.0.0.1:4318:4318 # OTLP/HTTP
      - 127.0.0.1:24231:24231 # the status page and metrics
    volumes:
      # The folder, because a mounted file stays the old one when an editor replaces it.
      - ./logweir:/etc/logweir:ro,z
      - buffer:/var/lib/logweir
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than `shutdown_grace`.
    stop_grace_period: 30s
    restart: unless-stopped
    # So that it stops first, and can deliver. It need not wait for OpenSearch to be ready.
    depends_on: [opensearch]
    healthcheck:
      test: [CMD, logweir, status]
      start_period: 1m

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
      # No passwords, so never publish its port beyond loopback.
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
    ports:
      - 127.0.0.1:9200:9200
    volumes:
      - indices:/usr/share/opensearch/data
    restart: unless-stopped

volumes:
  buffer:
  indices:
