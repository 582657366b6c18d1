//! A stock format with its time and types, and then a time of nanoseconds.

use serde_json::Value;

use crate::record::Record;
use crate::workload::{SHIP, Workload, access_log_fields, shipped};

/// Fluent Bit's definitions for this workload, and for those of the text inputs.
pub const PARSERS: &str = r#"
  - name: nginx
    format: regex
    regex: '^(?<remote>\S*) (?<host>\S*) (?<user>\S*) \[(?<time>[^\]]*)\] "(?<method>\S+)(?: +(?<path>[^"]*?)(?: +\S*)?)?" (?<code>\S*) (?<size>\S*) "(?<referer>[^"]*)" "(?<agent>[^"]*)"'
    time_format: '%d/%b/%Y:%H:%M:%S %z'
    types: code:integer size:integer
  - name: rfc5424
    format: regex
    regex: '^<\d+>1 (?<time>\S+) (?<host>\S+) (?<ident>\S+) (?<pid>\S+) \S+ - (?<message>[\s\S]*)'
    time_format: '%Y-%m-%dT%H:%M:%S.%L%z'
  - { name: timed_json, format: json, time_key: time, time_format: '%Y-%m-%dT%H:%M:%S.%L%z' }
  - { name: stamp, format: regex, regex: '^(?<time>.+)$', time_format: '%Y-%m-%dT%H:%M:%S.%L%z' }"#;

pub const STOCK: Workload = Workload {
    name: "nginx",
    logweir_steps: "
    - match: kube.**
      parse: { field: log, parsers: { format: nginx, types: { code: integer, size: integer } } }
    - match: kube.**
      parse: { field: time, parsers: { regex: '^(?<time>.+)$', time: { format: iso8601 } } }",
    fluent_bit_filters: "
    - { name: parser, match: kube.*, key_name: log, parser: nginx, reserve_data: on }
    - { name: parser, match: kube.*, key_name: time, parser: stamp, reserve_data: on }",
    document: |record, _| parsed(record),
    ..SHIP
};

fn parsed(record: &Record) -> Value {
    let Value::Object(mut document) = shipped(record) else { unreachable!("a record is a map") };
    document.remove("time");
    if let Some(fields) = access_log_fields(&record.log) {
        document.remove("log");
        document.insert("host".to_owned(), "-".into());
        for name in ["remote", "user", "method", "path", "referer", "agent"] {
            document.insert(name.to_owned(), fields[name].clone());
        }
        for (name, group) in [("code", "status"), ("size", "size")] {
            let number = fields[group].as_str().and_then(|text| text.parse::<u64>().ok());
            document.insert(name.to_owned(), number.into());
        }
    }
    document.into()
}
