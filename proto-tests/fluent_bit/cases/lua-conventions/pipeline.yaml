pipeline:
  filters:
    - { name: lua, match: plain, script: cases.lua, call: by_case }
    - { name: lua, match: table_time, script: cases.lua, call: by_case, time_as_table: true }
    - { name: lua, match: sentinel, script: cases.lua, call: by_case, enable_flb_null: true }
    - name: lua
      match: typed
      script: cases.lua
      call: by_case
      type_int_key: whole count
      type_array_key: list
      protected_mode: true
    - { name: lua, match: five, script: cases.lua, call: write_metadata }
    - { name: lua, match: five, script: cases.lua, call: read_metadata }
    - name: lua
      match: inline
      call: f
      code: |
        function f(...)
          local tag, time, record = ...
          record.arguments = select("#", ...)
          return 2, time, record
        end
