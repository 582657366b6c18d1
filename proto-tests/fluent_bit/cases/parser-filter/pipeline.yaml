# Which keys stay, and who wins when the line and the record have the same one.
parsers:
  - { name: object, format: json }
  - name: level
    format: regex
    regex: '^(?<level>[A-Z]+) (?<log>.*)$'
  - { name: unused, format: regex, regex: '(?<a>x)', time_format: '%f' }
pipeline:
  filters:
    - name: parser
      match: key.reserve-off.preserve-off
      key_name: log
      parser: object
      parser: level
      reserve_data: off
      preserve_key: off
    - name: parser
      match: key.reserve-off.preserve-on
      key_name: log
      parser: object
      parser: level
      reserve_data: off
      preserve_key: on
    - name: parser
      match: key.reserve-on.preserve-off
      key_name: log
      parser: object
      parser: level
      reserve_data: on
      preserve_key: off
    - name: parser
      match: key.reserve-on.preserve-on
      key_name: log
      parser: object
      parser: level
      reserve_data: on
      preserve_key: on
    - name: parser
      match: accessor.reserve-off.preserve-off
      key_name: $log
      parser: object
      parser: level
      reserve_data: off
      preserve_key: off
    - name: parser
      match: accessor.reserve-off.preserve-on
      key_name: $log
      parser: object
      parser: level
      reserve_data: off
      preserve_key: on
    - name: parser
      match: accessor.reserve-on.preserve-off
      key_name: $log
      parser: object
      parser: level
      reserve_data: on
      preserve_key: off
    - name: parser
      match: accessor.reserve-on.preserve-on
      key_name: $log
      parser: object
      parser: level
      reserve_data: on
      preserve_key: on
    - name: parser
      match: nested.reserve-off.preserve-off
      key_name: $a['log']
      parser: object
      parser: level
      reserve_data: off
      preserve_key: off
    - name: parser
      match: nested.reserve-off.preserve-on
      key_name: $a['log']
      parser: object
      parser: level
      reserve_data: off
      preserve_key: on
    - name: parser
      match: nested.reserve-on.preserve-off
      key_name: $a['log']
      parser: object
      parser: level
      reserve_data: on
      preserve_key: off
    - name: parser
      match: nested.reserve-on.preserve-on
      key_name: $a['log']
      parser: object
      parser: level
      reserve_data: on
      preserve_key: on
