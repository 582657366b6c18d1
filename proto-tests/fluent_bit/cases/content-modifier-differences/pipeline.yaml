pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          # Fluent Bit gives up on the chunk at a list, and passes it and later secrets in clear.
          # Here that record alone becomes a dead letter.
          - { name: content_modifier, action: hash, key: secret }
          # In Fluent Bit, whichever key comes later in the record wins.
          - { name: content_modifier, action: rename, key: log, value: message }
          # Fluent Bit takes a limit without a decimal point for about zero.
          - name: content_modifier
            action: insert
            key: failed
            value: 'yes'
            condition:
              rules:
                - { field: $status, op: gte, value: 400 }
