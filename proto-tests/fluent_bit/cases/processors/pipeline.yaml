env:
  site: north
pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      tagPrefix: edge.
      processors:
        logs:
          - name: lua
            call: mark
            code: function mark(tag, time, record) record.came_as = tag .. "@${site}" return 2, time, record end
  filters:
    - Name: rewrite_tag
      Match: edge.*
      rule: $kind ^a$ first false
      rule: $kind ^b$ second false
  outputs:
    - name: opensearch
      match: '*'
      port: ${SINK_PORT}
      index: plain
      include_tag_key: true
    - name: opensearch
      match: first
      port: ${SINK_PORT}
      index: marked
      processors:
        logs:
          - name: lua
            match: never
            call: mark
            script: mark.lua
    - name: null
      match: second
