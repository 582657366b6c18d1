mod groups;
mod modules;

use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::event::msgpack::Value;
use crate::event::{Batch, RecordId, Time};
use crate::metrics::Metrics;
use crate::settings::{Content, Node};
use crate::stage::{Emitted, Emitter};
use crate::testing::{self, TIME, any_record, batch, bodies, packed, seeded, text};

/// A stage with the callback `f`, configured in `folder`.
fn configure(folder: &Path, settings: &[(&str, &str)]) -> Result<Lua> {
    let span = Span { file: folder.join("test.yaml").into(), line: 1, column: 1 };
    let node = |content| Node { content, span: span.clone() };
    let scalar = |text: &str| node(Content::Text(text.into()));
    let call = settings.iter().all(|(key, _)| *key != "call_group").then_some(&("call", "f"));
    let members = settings.iter().chain(call).map(|(key, value)| (scalar(key), scalar(value)));
    build(
        node(Content::Map(members.collect())).parse()?,
        &StageContext { name: "step", metrics: &Metrics::default() },
    )
}

fn load(code: &str, options: &[(&str, &str)]) -> Box<dyn Stage> {
    configure(Path::new(""), &[&[("code", code)], options].concat()).unwrap().instantiate().unwrap()
}

fn filter(body: &str) -> String {
    format!("function f(tag, ts, r) {body} end")
}

fn run(stage: &mut dyn Stage, batch: &Batch) -> Emitted {
    let mut out = Emitter::new(batch, 0, false, false);
    stage.process(batch, &mut out);
    out.finish().unwrap()
}

fn results(body: &str, options: &[(&str, &str)], record: &str) -> Vec<String> {
    let emitted = run(&mut *load(&filter(body), options), &batch("t.x", &[record]));
    assert_eq!(emitted.failed.first().map(|failed| &failed.1), None, "{body}");
    emitted.next.as_ref().map(bodies).unwrap_or_default()
}

#[test]
fn codes_and_arrays_mean_what_they_mean_in_fluent_bit() {
    for (body, expected) in [
        ("r.a = 2 return -1, ts, r", &[][..]),
        ("r.a = 2 return 0, ts, r", &[r#"{"a":1}"#]),
        ("r.a = 2", &[r#"{"a":1}"#]),
        ("r.a = 2 return 1, ts, r", &[r#"{"a":2}"#]),
        ("r.a = tag return 2, 0, r", &[r#"{"a":"t.x"}"#]),
        ("return 2, ts, {}", &["{}"]),
        ("return 2, ts, {r, {b = 1.5}, {c = 4.0}}", &[r#"{"a":1}"#, r#"{"b":1.5}"#, r#"{"c":4}"#]),
        (
            "r.z, r.m, r.l = {}, {1, nil, 3}, {[2] = 1, k = 0} return 2, ts, r",
            &[r#"{"a":1,"l":[null,1],"m":[1,null,3],"z":{}}"#],
        ),
    ] {
        assert_eq!(results(body, &[], r#"{"a":1}"#), expected, "{body}");
    }
}

#[test]
fn what_a_script_does_not_touch_keeps_its_bytes() {
    let members = r#""z":null,"e":[],"m":{},"h":[7,null,8,null],"f":3.0,"i":3,"big":9007199254740993,"min":-9223372036854775808,"max":18446744073709551615,"n":{"y":null,"x":1.0}"#;
    let record = format!("{{{members}}}");
    for body in [
        "r.new = 1",
        "for _ in pairs(r) do end r.new = 1",
        "r.f, r.big, r.z, r.n.y = r.f, r.big, r.z, nil r.new = 1",
        "calls = (calls or 0) + 1 r.new = next(r) and calls",
    ] {
        let emitted = run(
            &mut *load(&filter(&format!("{body} return 1, ts, r")), &[]),
            &batch("t", &[&record]),
        );
        let next = emitted.next.unwrap();
        assert_eq!(
            next.record(0).body().encoded(),
            packed(&format!("{{{members},\"new\":1}}")),
            "{body}"
        );
        assert_eq!(
            (next.entries[0].id, next.entries[0].time),
            (RecordId(1), Time::new(TIME.0, TIME.1))
        );
    }
}

#[test]
fn moved_and_copied_values_stay_exact() {
    let record = r#"{"n":{"y":null,"x":1.0,"e":[]},"id":9007199254740993,"gone":null}"#;
    for (body, expected) in [
        (
            "r.k, r.j, r.n, r.id = r.n, r.id return 2, ts, r",
            r#"{"gone":null,"j":9007199254740993,"k":{"y":null,"x":1.0,"e":[]}}"#,
        ),
        ("return 2, ts, {all = r}", &format!(r#"{{"all":{record}}}"#)),
        (
            "local c = {} for k, v in pairs(r) do c[k] = v end return 2, ts, c",
            r#"{"n":{"y":null,"x":1.0,"e":[]},"id":9007199254740993}"#,
        ),
        ("r.n = {x = 1} return 2, ts, r", r#"{"n":{"x":1.0},"id":9007199254740993,"gone":null}"#),
    ] {
        assert_eq!(results(body, &[], record), [expected], "{body}");
    }
}

#[test]
fn a_table_that_is_only_read_cannot_be_moved_too_deep() {
    let deep = format!(r#"{{"k":{}{}}}"#, "[".repeat(99), "]".repeat(99));
    assert_eq!(results("r.j, r.k = r.k return 2, ts, r", &[], &deep), [deep.replace('k', "j")]);
    let mut stage = load(&filter("r.j = { r.k } return 2, ts, r"), &[]);
    assert!(run(&mut *stage, &batch("t", &[&deep])).failed[0].1.detail.contains("nest deeper"));
}

#[test]
fn a_new_table_is_never_taken_for_one_that_a_repeated_key_has_hidden() {
    let record = r#"{"k":{"a":{"hidden":1},"a":1}}"#;
    let body = "local new = {} for i = 1, 50 do new[i] = {} end \
        for _ in pairs(r) do end r.k = new return 2, ts, r";
    let emitted = run(&mut *load(&filter(body), &[]), &batch("t", &[record; 1000]));
    let results = bodies(&emitted.next.unwrap());
    assert!(results.iter().all(|result| !result.contains("hidden")));
}

#[test]
fn a_wide_record_keeps_its_order() {
    let members: Vec<_> = (0..40).rev().map(|key| format!(r#""k{key}":{key}.0"#)).collect();
    let body = "for _ in pairs(r) do end r.k39, r.z, r.a = nil, 1, 2 return 2, ts, r";
    assert_eq!(
        results(body, &[], &format!("{{{}}}", members.join(","))),
        [format!(r#"{{{},"a":2,"z":1}}"#, members[1..].join(","))]
    );
}

#[test]
fn options_change_types_and_nulls() {
    let record = r#"{"a":1.9,"ab":2.5,"n":{"ab":7.5,"s":"1.5"},"z":null,"l":[1]}"#;
    let forced = [("type_int_key", "ab s"), ("type_array_key", "e")];
    assert_eq!(
        results("r.e = {} return 2, ts, r", &forced, record),
        [r#"{"a":1.9,"ab":2,"n":{"ab":7,"s":"1.5"},"z":null,"l":[1],"e":[]}"#]
    );
    let body = "r.was = r.z == flb_null r.z, r.a, r.n = nil, flb_null, nil return 2, ts, r";
    assert_eq!(
        results(body, &[("enable_flb_null", "true")], record),
        [r#"{"a":null,"ab":2.5,"l":[1],"was":true}"#]
    );
    let body = "table.remove(r.l) return 2, ts, {l = r.l, m = setmetatable({}, getmetatable(r.l)), t = getmetatable(r).type}";
    assert_eq!(results(body, &[], record), [r#"{"l":[],"m":[],"t":2}"#]);
}

#[test]
fn times_change_only_when_the_script_changes_them() {
    for (time, as_table, expected) in [
        ("ts", "false", TIME),
        ("nil", "false", TIME),
        ("1600000000.25", "false", (1_600_000_000, 250_000_000)),
        ("ts", "true", TIME),
        ("{sec = ts.sec + 1, nsec = ts.nsec - 123456790}", "true", (TIME.0, 999_999_999)),
    ] {
        let mut stage =
            load(&filter(&format!("return 1, {time}, r")), &[("time_as_table", as_table)]);
        let next = run(&mut *stage, &batch("t", &["{}"])).next.unwrap();
        assert_eq!(next.entries[0].time, Time::new(expected.0, expected.1), "{time}");
    }
}

#[test]
fn five_parameters_bring_group_and_metadata() {
    let input = testing::with_surroundings(
        batch("t", &["{}"]),
        &packed(r#"{"g":1}"#),
        &packed(r#"{"m":2.0}"#),
    );
    for (returned, expected) in [
        ("m, r", &[(r#"{"m":2.0,"n":3}"#, r#"{"sum":3}"#)][..]),
        ("nil, r", &[(r#"{"m":2.0}"#, r#"{"sum":3}"#)]),
        ("{x = 1}, {r, {}}", &[(r#"{"x":1}"#, r#"{"sum":3}"#), (r#"{"x":1}"#, "{}")]),
        ("{{}, m}, {r, r}", &[("", r#"{"sum":3}"#), (r#"{"m":2.0,"n":3}"#, r#"{"sum":3}"#)]),
    ] {
        let code = format!(
            "function f(tag, ts, g, m, r) r.sum = g.g + m.m m.n, g.g = 3, 0 return 2, ts, {returned} end"
        );
        let next = run(&mut *load(&code, &[]), &input).next.unwrap();
        let seen: Vec<_> = next
            .records()
            .map(|record| (record.metadata().map(text).unwrap_or_default(), text(record.body())))
            .collect();
        assert_eq!(
            seen,
            expected
                .iter()
                .map(|&(metadata, body)| (metadata.to_owned(), body.to_owned()))
                .collect::<Vec<_>>()
        );
        assert!(next.records().all(|record| record.group() == input.record(0).group()));
        assert!(next.entries.windows(2).all(|pair| pair[0].id != pair[1].id));
    }
}

#[test]
fn a_failure_costs_its_own_record_and_leaks_nothing() {
    for (fault, reason, detail) in [
        ("error('boom')", "script_error", "step:1: boom"),
        ("return 2, ts, 'text'", "bad_result", "not a table"),
        ("return 2, ts, {r, 5}", "bad_result", "not a table"),
        ("return 7, ts, r", "bad_result", "a code other"),
        ("return r", "bad_result", "a code other"),
        ("return 1, 'noon', r", "bad_result", "a time"),
        ("r.f = print", "bad_result", "a function"),
        ("r.r = r", "bad_result", "contain themselves"),
        ("r.t = {[1e15] = 1}", "bad_result", "max_memory"),
        ("r.t = {} for i = 1, 60 do r.t = {r.t, r.t} end", "bad_result", "max_memory"),
        (
            "require('cjson').decode('[' .. ('[],'):rep(300000) .. '1]')",
            "out_of_memory",
            "max_memory",
        ),
        ("hoard = {} while true do hoard[#hoard + 1] = {} end", "out_of_memory", "max_memory"),
    ] {
        let code = filter(&format!("r.secret = nil if r.bad then {fault} end return 2, ts, r"));
        let input =
            batch("t", &[r#"{"secret":1}"#, r#"{"secret":2,"bad":true}"#, r#"{"secret":3,"n":3}"#]);
        let emitted = run(&mut *load(&code, &[("max_memory", "4MiB")]), &input);
        assert_eq!(bodies(&emitted.next.unwrap()), ["{}", r#"{"n":3}"#], "{fault}");
        let [(entry, failure)] = &emitted.failed[..] else { panic!("one failure for {fault}") };
        assert_eq!((entry.body, failure.reason), (input.entries[1].body, reason), "{fault}");
        assert!(failure.detail.contains(detail), "{failure:?}");
    }
}

#[test]
fn an_endless_loop_costs_its_record_and_the_state_and_then_its_tag_cools() {
    for endless in [
        "while true do end",
        "local x = 0 for i = 1, math.huge do x = x + i % 7 end",
        "while true do pcall(function() while true do end end) end",
        "xpcall(function() while true do end end, function() while true do end end)",
        "coroutine.wrap(function() repeat until false end)()",
    ] {
        let code = filter(&format!(
            "if r.bad then {endless} end calls = (calls or 0) + 1 return 2, ts, {{n = calls}}"
        ));
        let mut stage = load(&code, &[("timeout", "200ms")]);
        let bad = r#"{"bad":true}"#;
        let emitted = run(&mut *stage, &batch("t", &["{}", "{}", bad, "{}", bad, bad, "{}"]));
        assert_eq!(
            bodies(&emitted.next.unwrap()),
            [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":1}"#],
            "{endless}"
        );
        let reasons: Vec<_> = emitted.failed.iter().map(|(_, failure)| failure.reason).collect();
        assert_eq!(reasons, ["timeout", "timeout", "timeout", "cooling"]);
        assert!(run(&mut *stage, &batch("other", &["{}"])).failed.is_empty());
    }
    let stuck =
        configure(Path::new(""), &[("code", "while true do end"), ("timeout", "20ms")]).unwrap();
    assert!(stuck.instantiate().err().unwrap().to_string().contains("top-level code ran"));
}

#[test]
fn an_allow_list_also_removes_members_with_odd_keys() {
    let record =
        b"\x85\xc0\x01\xca\x3f\xc0\x00\x00\x02\x91\x01\x03\xd4\x05\x01\x04\xa1k\x05".to_vec();
    let code = filter("for k in pairs(r) do if k ~= 'k' then r[k] = nil end end return 2, ts, r");
    let emitted = run(&mut *load(&code, &[]), &testing::batch_of("t", &[record]));
    assert_eq!(bodies(&emitted.next.unwrap()), [r#"{"k":5}"#]);
}

#[test]
fn garbage_does_not_take_a_large_script_over_its_limit() {
    let code = format!(
        "big = {{}} for i = 1, 13000 do big[i] = ('x'):rep(1000) .. i end {}",
        filter("r.s = ('y'):rep(2000) .. r.n return 0")
    );
    let mut stage = load(&code, &[("max_memory", "20MiB")]);
    for round in 0..100 {
        let records: Vec<_> =
            (0..200).map(|n| packed(&format!(r#"{{"n":{}}}"#, round * 200 + n))).collect();
        assert!(run(&mut *stage, &testing::batch_of("t", &records)).failed.is_empty());
    }
}

#[test]
fn state_gets_one_vm_and_top_level_code_runs_once() {
    let counter = "local n = 10 function f(tag, ts, r) n = n + 1 r.n = n return 2, ts, r end";
    let is_shared = |settings: &[_]| configure(Path::new(""), settings).unwrap().is_shared();
    assert!(is_shared(&[("code", counter)]));
    assert!(!is_shared(&[("code", counter), ("parallel", "true")]));
    assert!(!is_shared(&[("code", &filter("scratch = r.a r.b = scratch return 2, ts, r"))]));
    let mut stage = load(counter, &[]);
    run(&mut *stage, &batch("t", &["{}"]));
    assert_eq!(
        bodies(&run(&mut *stage, &batch("u", &["{}", "{}"])).next.unwrap()),
        [r#"{"n":12}"#, r#"{"n":13}"#]
    );
}

#[test]
fn the_sandbox_reaches_the_scripts_folder_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("scripts");
    std::fs::create_dir_all(folder.join("lib")).unwrap();
    std::fs::write(root.path().join("outside.lua"), "return 1").unwrap();
    std::fs::write(folder.join("lib/util.lua"), "\u{feff}-- note\r\nreturn { word = 'hi' }\r\n")
        .unwrap();
    let works = |expression: &str, sandbox| {
        std::fs::write(
            folder.join("s.lua"),
            format!("\u{feff}assert({expression})\r\nfunction f() end"),
        )
        .unwrap();
        configure(&folder, &[("script", "s.lua"), ("sandbox", sandbox)])
            .unwrap()
            .instantiate()
            .is_ok()
    };
    for allowed in [
        "require('lib.util').word == 'hi'",
        "require('bit').band(3, 1) == 1",
        "os.date('!%Y', 0) == '1970'",
        "load('return 1')()",
        "jit.status()",
        "require('table.new')(1, 1)",
        "FLB_ENV",
        "require('cjson').encode and require('cjson.safe').decode and require('logweir').now",
        "(function() package.path = package.path:gsub('?', 'lib/?') return require('util') end)()",
    ] {
        assert!(works(allowed, "true") && works(allowed, "false"), "{allowed}");
    }
    for denied in [
        "io.open",
        "os.execute",
        "require('os').remove",
        "debug.getinfo",
        "1LL and require('ffi')",
        "loadfile",
        "package.loadlib",
        "loadstring(string.dump(function() end))",
    ] {
        assert!(!works(denied, "true") && works(denied, "false"), "{denied}");
    }
    let outside = root.path().join("outside").display().to_string();
    assert!(
        !works("require('../outside')", "true") && !works(&format!("require('{outside}')"), "true")
    );
    for path in ["../?.lua".to_owned(), format!("{}/?.lua", root.path().display())] {
        let expression =
            format!("(function() package.path = '{path}' return require('outside') end)()");
        assert!(!works(&expression, "true"), "{path}");
    }
}

#[test]
fn an_error_names_script_line_and_tag() {
    for (fault, detail) in [
        ("r.a.b = 1", "step:3: attempt to index field 'a' (a nil value)"),
        ("assert(r.a, 'no a')", "step:3: no a"),
        ("error('bare', 0)", "step:3: bare"),
        ("error({})", "step:3: the script raised a value of the type table"),
        ("loadstring('error(1)', '=other')()", "step:3: other:1: 1"),
        ("require('cjson').decode('{')", "step:3: Cannot parse JSON: "),
        ("while true do end", "step:3: the script ran for over 200ms"),
        ("return 9", "step:2: f returned a code other than -1, 0, 1 and 2"),
    ] {
        let code = format!("\nfunction f(tag, ts, r)\n{fault}\nend");
        let emitted = run(&mut *load(&code, &[("timeout", "200ms")]), &batch("t.x", &["{}"]));
        let found = &emitted.failed[0].1.detail;
        assert!(found.starts_with(detail) && found.ends_with(r#" (tag "t.x")"#), "{found}");
    }
}

fn any_statement() -> impl Strategy<Value = String> {
    let path = || "(r|r|r|k)(\\.[a-e]){1,2}";
    let value = prop_oneof![4 => path(), 1 => "nil|1|3|2\\.5|'a'|true|\\{\\}|\\{a = 1\\}|\\{1, 2\\}|flb_null"].boxed();
    prop_oneof![
        4 => (path(), value.clone()).prop_map(|(to, value)| format!("{to} = {value}")),
        1 => (path(), value.clone()).prop_map(|(to, value)| format!("{to} = {to} or {value}")),
        1 => (path(), value).prop_map(|(to, value)| format!("{to} = {{ b = {value} }}")),
        1 => (path(), path()).prop_map(|(to, from)| format!("{to} = type({from})")),
        1 => (path(), path(), path()).prop_map(|(to, a, b)| format!("if {a} and {a} ~= {b} then {to} = nil end")),
        1 => path().prop_map(|from| format!("k = type({from}) == 'table' and {from} or k")),
        1 => path().prop_map(|from| format!("if {from} == 1 then return 2, ts, {{ x = {from} }} end")),
    ]
}

/// Records whose `a` and `b` are maps, so that most scripts run to their end.
fn any_nested_record() -> impl Strategy<Value = Vec<u8>> {
    let nested = (any_record(), any_record(), any_record()).prop_map(|(a, b, c)| {
        [&b"\x84\xa1a"[..], &a, b"\xa1d\xc0\xa1b", &b, b"\xa1c", &c].concat()
    });
    prop_oneof![3 => nested, 1 => any_record()]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn projected_and_whole_records_give_the_same_result(
        statements in prop::collection::vec(any_statement(), 1..5),
        records in prop::collection::vec(any_nested_record(), 6),
        sentinel: bool,
    ) {
        // Neighbours that repeat a map may share its table.
        let records: Vec<_> = records.into_iter().flat_map(|it| [it.clone(), it]).collect();
        let code = filter(&format!("local k = r.a or {{}} {} return 2, ts, r", statements.join(" ")));
        let configured = || configure(Path::new(""), &[("code", &code), ("enable_flb_null", &sentinel.to_string())]).unwrap();
        let (projected, mut whole) = (configured(), configured());
        prop_assume!(projected.script.projection != Projection::Whole);
        let script = Arc::get_mut(&mut whole.script).unwrap();
        (script.projection, script.stateless, script.shares_nested) = (Projection::Whole, false, false);

        let input = testing::batch_of("t", &records);
        let [projected, whole] = [projected, whole].map(|stage| {
            let emitted = run(&mut *stage.instantiate().unwrap(), &input);
            (emitted.next.as_ref().map(bodies), emitted.failed.iter().map(|(entry, _)| entry.id).collect::<Vec<_>>())
        });
        prop_assert_eq!(projected, whole, "{}", code);
    }

    #[test]
    fn shared_and_fresh_tables_give_the_same_result(
        statements in prop::collection::vec("r\\.[a-e] = (nil|1|r(\\.[a-e]){1,2}|\\{x = r\\.[a-e]\\})", 1..4),
        maps in prop::collection::vec(any_record(), 3),
        picks in prop::collection::vec([0..3_usize, 0..3_usize], 8),
        walks: bool,
    ) {
        let walk = if walks { "for _ in pairs(r) do end collectable = ('x'):rep(99999)" } else { "" };
        let code = filter(&format!("{walk} {} return 2, ts, r", statements.join(" ")));
        let records: Vec<_> = picks.iter().map(|&[a, b]| [&b"\x82\xa1a"[..], &maps[a], b"\xa1b", &maps[b]].concat()).collect();
        let [shared, fresh] = [true, false].map(|shares| {
            let mut stage = configure(Path::new(""), &[("code", &code)]).unwrap();
            assert!(std::mem::replace(&mut Arc::get_mut(&mut stage.script).unwrap().shares_nested, shares));
            let emitted = run(&mut *stage.instantiate().unwrap(), &testing::batch_of("t", &records));
            (emitted.next.as_ref().map(bodies), emitted.failed.len())
        });
        prop_assert_eq!(shared, fresh, "{}", code);
    }

    #[test]
    fn a_script_that_only_reads_changes_no_document(record in any_record()) {
        let mut stage = load(&filter("for _ in pairs(r) do end return 1, ts, r"), &[]);
        let next = run(&mut *stage, &testing::batch_of("t", std::slice::from_ref(&record))).next.unwrap();
        prop_assert_eq!(bodies(&next), [text(Value::trusted(&record))]);
    }
}
