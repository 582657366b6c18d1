# These are the container's interfaces. compose.yaml says who can reach them.
inputs:
  agents:
    forward: { listen: "0.0.0.0:24224" }
  apps:
    otlp: { listen: "0.0.0.0:4318" }

routes:
  main:
    - to: [logs]

outputs:
  logs:
    opensearch:
      urls: ["http://opensearch:9200"]
      index: "logs-%Y.%m.%d"
      tag_key: tag
      templates: [{ name: logweir-logs, built_in: logs }]
