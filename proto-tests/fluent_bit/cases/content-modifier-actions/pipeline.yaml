pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          - { name: content_modifier, action: insert, key: a, value: inserted }
          - { name: content_modifier, action: upsert, context: body, key: b, value: "$1 up" }
          - { name: content_modifier, action: delete, context: message, key: c.d }
          - { name: content_modifier, action: RENAME, key: old, value: new }
          - { name: content_modifier, action: upsert, key: $x, value: '' }
          - { name: content_modifier, action: hash, key: secret }
          - { name: content_modifier, action: extract, key: line, pattern: '^(?<verb>[A-Z]+) (?<path>\S+)( (?<code>\d+))?' }
          - { name: content_modifier, action: upsert, context: attributes, key: m, value: meta }
          - { name: content_modifier, action: insert, context: metadata, key: m, value: ignored }
          - { name: content_modifier, action: rename, context: attributes, key: m, value: n }
          - { name: content_modifier, action: insert, context: otel_log_attributes, key: o.p, value: '17' }
          - { name: content_modifier, action: convert, context: otel_log_attributes, key: o.p, converted_type: int }
          - { name: content_modifier, action: upsert, context: otel_resource_attributes, key: none, value: here }
          - { name: lua, call: show, code: 'function show(tag, time, group, metadata, record) record.metadata = metadata return 2, time, metadata, record end' }
