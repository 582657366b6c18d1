multiline_parsers:
  - name: indented
    type: regex
    rules:
      - state: start_state
        regex: '/^BEGIN/'
        next_state: body
      - state: body
        regex: '/^ /'
        next_state: body

pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          - name: multiline
            match: processed
            multiline.parser: indented
            multiline.key_content: log
            flush_ms: 900
  filters:
    - name: lua
      match: '*'
      call: count
      code: function count(tag, time, record) record.passes = (record.passes or 0) + 1 return 2, time, record end
    - name: multiline
      match: driver
      mode: partial_message
      multiline.key_content: log
      flush_ms: 900
    - name: multiline
      match: file.*
      multiline.parser: docker, cri
      flush_ms: 900
