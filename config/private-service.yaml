# Ships to a made-up private log service, whose envelope envelope.lua builds.

inputs:
  agents:
    forward: { listen: "127.0.0.1:24224" }

routes:
  main:
    - to: [service]

outputs:
  service:
    http:
      url: "https://logs.example.com/v2/teams/${$.kubernetes.namespace_name:-platform}/events"
      bearer_token: { env: LOG_SERVICE_TOKEN, default: change-me }
      compression: gzip
      time_format: none
      lua: { script: envelope.lua, call: envelope, env: { project: shop } }
    workers: 4
