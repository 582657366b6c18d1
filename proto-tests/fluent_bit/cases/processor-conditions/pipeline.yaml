pipeline:
  inputs:
    - name: forward
      listen: 127.0.0.1
      port: ${INPUT_PORT}
      processors:
        logs:
          - name: content_modifier
            action: insert
            context: metadata
            key: m
            value: x
            condition:
              rules:
                - { field: $v, op: eq, value: abc }
          - name: content_modifier
            action: insert
            key: eq
            value: met
            condition:
              rules:
                - { field: $v, op: eq, value: "5" }
          - name: content_modifier
            action: insert
            key: neq
            value: met
            condition:
              rules:
                - { field: $v, op: neq, value: abc }
          - name: content_modifier
            action: insert
            key: is_null
            value: met
            condition:
              rules:
                - { field: $v, op: eq, value: "null" }
          - name: content_modifier
            action: insert
            key: gt
            value: met
            condition:
              rules:
                - { field: $v, op: gt, value: 2.5 }
          - name: content_modifier
            action: insert
            key: gte
            value: met
            condition:
              rules:
                - { field: $v, op: gte, value: -1.5 }
          - name: content_modifier
            action: insert
            key: lt
            value: met
            condition:
              rules:
                - { field: $v, op: lt, value: 5.5 }
          - name: content_modifier
            action: insert
            key: lte
            value: met
            condition:
              rules:
                - { field: $v, op: lte, value: -2.5 }
          - name: content_modifier
            action: insert
            key: regex
            value: met
            condition:
              rules:
                - { field: $v, op: regex, value: "^(a|tr|5)" }
          - name: content_modifier
            action: insert
            key: empty
            value: met
            condition:
              rules:
                - { field: $v, op: regex, value: "^$" }
          - name: content_modifier
            action: insert
            key: not_regex
            value: met
            condition:
              rules:
                - { field: $v, op: not_regex, value: "^a" }
          - name: content_modifier
            action: insert
            key: in
            value: met
            condition:
              rules:
                - { field: $v, op: in, value: [abc, "true", "-5"] }
          - name: content_modifier
            action: insert
            key: not_in
            value: met
            condition:
              rules:
                - { field: $v, op: not_in, value: [abc, "true"] }
          - name: content_modifier
            action: insert
            key: nested
            value: met
            condition:
              rules:
                - { field: "$k['a.b']", op: eq, value: x }
          - name: content_modifier
            action: insert
            key: meta
            value: met
            condition:
              rules:
                - { field: $m, context: metadata, op: eq, value: x }
          - name: content_modifier
            action: insert
            key: both
            value: met
            condition:
              op: and
              rules:
                - { field: $v, op: gt, value: 2.5 }
                - { field: $v, op: lt, value: 5.5 }
          - name: content_modifier
            action: insert
            key: either
            value: met
            condition:
              op: or
              rules:
                - { field: $v, op: eq, value: "5" }
                - { field: "$k['a.b']", op: eq, value: x }
          - name: modify
            set: filter met
            condition:
              rules:
                - { field: $v, op: eq, value: "5" }
          - name: grep
            exclude: v .
            condition:
              rules:
                - { field: $v, op: eq, value: dropped }
