# Each record has a frame of its own: Fluent Bit gives up on a chunk at the first failure.
pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          - { name: content_modifier, action: convert, key: string, converted_type: string }
          - { name: content_modifier, action: convert, key: boolean, converted_type: boolean }
          - { name: content_modifier, action: convert, key: int, converted_type: int }
          - { name: content_modifier, action: convert, key: double, converted_type: double }
