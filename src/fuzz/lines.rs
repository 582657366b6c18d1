//! The parsers of lines, with each tool's quirks.

use std::sync::LazyLock;

use super::records::now;
use super::{Check, texts};
use crate::codec::text::{Parsers, Scratch};
use crate::event::msgpack::{self, MAX_DEPTH, Value};

const PARSERS: &[&str] = &[
    "json, logfmt, ltsv, { csv: [a, b] }",
    "{ format: json, quirks: fluent_bit }, { format: logfmt, quirks: fluent_bit }",
    "{ format: json, quirks: fluentd, time: { format: leading_float }, nulls: '^-$',
       types: { a: integer, b: float, c: string, d: 'array: ', e: time, f: bool } }",
    "{ format: logfmt, quirks: fluentd, add: { by: logfmt } }",
    "{ format: ltsv, quirks: fluentd, delimiter_pattern: '\\s*', label_delimiter: é }",
    "{ csv: [a, b], quirks: fluentd, types: { a: 'array:', b: float } }",
    "{ split: [a, b, c], delimiter: ' ' }",
    "{ whole: time, time: { format: auto } }",
];

pub const LINE: Check = Check {
    name: "line",
    run: |line| {
        static ALL: LazyLock<Vec<Parsers>> = LazyLock::new(|| {
            let build = |text| {
                let node = crate::config::node_of(&format!("[{text}]"));
                Parsers::new(node.unwrap().parse().unwrap(), MAX_DEPTH).unwrap()
            };
            PARSERS.iter().map(build).collect()
        });
        let (mut scratch, mut is_accepted) = (Scratch::default(), false);
        for (position, parsers) in ALL.iter().enumerate() {
            let Ok(Some(parsed)) = parsers.parse(line, now(), &mut scratch) else { continue };
            assert!(msgpack::check(parsed.fields.encoded()).is_ok_and(Value::is_map), "{position}");
            is_accepted |= position == 0 || parsed.time.is_some();
        }
        is_accepted
    },
    seeds: || {
        texts(&[
            r#"{"time":"1.5Z","a":"1_0","b":"2.e3","c":[1e30,{"k":"\n"}],"d":" x y","e":"1 Oct 23","f":"-"}"#,
            r#"a=1 b="x \" é" c= d=-.5e3 e"#,
            "a:1\tb:é\n",
            "\"x,\"\"y\",2.5\r\n",
            "Wed Oct 11 2:32:52.123 PM +02:00 2000",
            "20231011T135536Z",
        ])
    },
};
