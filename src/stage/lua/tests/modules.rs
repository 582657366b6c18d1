use super::*;
use crate::stage::Resume;

const MODULES: &str =
    "local json, safe, lw = require('cjson'), require('cjson.safe'), require('logweir')";

/// What `expression` gives as text, or the error that it raises.
fn evaluate(expression: &str) -> String {
    let body = format!("return 2, ts, {{ v = tostring((function() {expression} end)()) }}");
    let mut stage = load(&format!("{MODULES} {}", filter(&body)), &[("max_memory", "4MiB")]);
    let emitted = run(&mut *stage, &batch("t", &[r#"{"list":[],"map":{}}"#]));
    match emitted.next {
        Some(next) => {
            let text = next.record(0).body().get(b"v").unwrap().token().bytes().unwrap();
            String::from_utf8_lossy(text).into_owned()
        }
        None => emitted.failed[0].1.detail.clone(),
    }
}

#[track_caller]
fn assert_gives(cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(evaluate(&format!("return {expression}")), *expected, "{expression}");
    }
}

#[track_caller]
fn assert_raises(cases: &[(&str, &str)]) {
    for (statement, expected) in cases {
        let found = evaluate(statement);
        assert!(found.starts_with("step:1: ") && found.contains(expected), "{statement}: {found}");
    }
}

#[test]
fn cjson_encodes_and_decodes() {
    assert_gives(&[
        (
            "json.encode({b = 1.0, a = {1.5, 'x', true}, c = json.null})",
            r#"{"a":[1.5,"x",true],"b":1,"c":null}"#,
        ),
        ("json.encode({{}, json.empty_array, r.list, r.map})", "[{},[],[],{}]"),
        ("json.encode(setmetatable({}, json.empty_array_mt))", "[]"),
        ("json.encode({1, nil, 3})", "[1,null,3]"),
        ("json.encode({7, k = 1})", r#"{"1":7,"k":1}"#),
        (r#"json.encode('a/"\n\255')"#, "\"a\\/\\\"\\n\u{fffd}\""),
        ("json.encode({['/'] = '//a/b'})", r#"{"\/":"\/\/a\/b"}"#),
        ("json.encode(nil) .. json.encode(false)", "nullfalse"),
        (
            r#"json.encode(json.decode(' {"a":[],"b":{},"c":[null,1e2]} '))"#,
            r#"{"a":[],"b":{},"c":[null,100]}"#,
        ),
        (r#"json.decode('"\\u00e9\\ud83d\\ude00"')"#, "é😀"),
        ("json.decode('null') == json.null and json.decode('false')", "false"),
        ("select('#', json.decode('1'))", "1"),
        ("safe.decode('{oops') or safe.decode(nil) or safe.encode(print)", "nil"),
        ("type(select(2, safe.decode('')))", "string"),
        ("coroutine.wrap(function() return json.encode(json.decode('[1]')) end)()", "[1]"),
    ]);
}

#[test]
fn cjson_settings_belong_to_their_instance() {
    for (setting, value, changed, usual) in [
        ("encode_escape_forward_slash(false)", "'/'", r#""/""#, r#""\/""#),
        ("encode_empty_table_as_object(false)", "{}", "[]", "{}"),
        ("encode_number_precision(3)", "1 / 3", "0.333", "0.3333333333333333"),
        ("encode_sparse_array(true)", "{[50] = 1}", r#"{"50":1}"#, "nil"),
        ("encode_invalid_numbers('null')", "1 / 0", "null", "nil"),
        ("encode_max_depth(1)", "{{}}", "nil", "[{}]"),
    ] {
        let both = format!(
            "local own = safe.new() own.encode(1) own.{setting} \
             return tostring(own.encode({value})) .. ' ' .. tostring(safe.encode({value}))"
        );
        assert_eq!(evaluate(&both), format!("{changed} {usual}"));
    }
}

#[test]
fn cjson_refuses_what_json_cannot_hold() {
    assert_raises(&[
        ("json.decode('{} x')", "Cannot parse JSON"),
        ("json.decode(r.missing)", "string expected, got nil"),
        ("json.decode(('['):rep(101) .. (']'):rep(101))", "too many nested"),
        ("json.decode(('['):rep(100000))", "Cannot parse JSON"),
        ("json.encode({print})", "function: type not supported"),
        ("json.encode({[true] = 1})", "key must be a number or string"),
        ("json.encode(0 / 0)", "must not be NaN"),
        ("json.encode({[1e15] = 1})", "excessively sparse"),
        ("r.r = r json.encode(r)", "excessive nesting"),
        ("for i = 1, 60 do r = {r, r} end json.encode(r)", "max_memory"),
        ("local s = ('/'):rep(5e5) json.encode({s, s, s, s, s})", "more data than max_memory"),
        (r"json.encode(('\1'):rep(8e5))", "more data than max_memory"),
        ("json.encode_max_depth('deep')", "a wrong value for encode_max_depth"),
    ]);
}

#[test]
fn decoded_json_keeps_its_nulls_and_empty_arrays_in_a_record() {
    let record = r#"{"log":"{\"a\":[],\"b\":{},\"c\":null,\"d\":[],\"e\":[null]}"}"#;
    for state in ["", "n = (n or 0) + 1"] {
        let body =
            format!("{state} local t = require('cjson').decode(r.log) t.d.k = 1 return 2, ts, t");
        assert_eq!(
            results(&body, &[], record),
            [r#"{"a":[],"b":{},"c":null,"d":{"k":1},"e":[null]}"#]
        );
    }
}

#[test]
fn times_keep_their_nanoseconds() {
    assert_gives(&[
        ("lw.format_time(ts)", "2023-11-14T22:13:20.123456789Z"),
        ("lw.format_time(lw.received(), 3)", "2023-11-14T22:13:20.123Z"),
        ("lw.format_time({sec = 0}, 0)", "1970-01-01T00:00:00Z"),
        ("lw.nanoseconds(lw.received())", "1700000000123456789"),
        (
            "lw.nanoseconds(lw.parse_time('2023-11-15T00:13:20.000000001+02:00'))",
            "1700000000000000001",
        ),
        (
            "lw.format_time(lw.parse_time('1969-12-31 23:59:59.25z'))",
            "1969-12-31T23:59:59.250000000Z",
        ),
        (
            "lw.parse_time('2023-11-14T22:13:20') or lw.parse_time('noon') or lw.parse_time(nil)",
            "nil",
        ),
        ("math.abs(lw.now().sec - os.time()) < 60 and lw.now().nsec < 1e9", "true"),
    ]);
    let body = "local lw = require('logweir') return lw.REPLACE, lw.parse_time(r.at), r";
    let input = batch("t", &[r#"{"at":"2020-09-13T12:26:40.999999999Z"}"#]);
    let next = run(&mut *load(&filter(body), &[]), &input).next.unwrap();
    assert_eq!(next.entries[0].time, Time::new(1_600_000_000, 999_999_999));
}

#[test]
fn hashes_match_their_published_values() {
    assert_gives(&[
        ("lw.hash('abc')", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("lw.hash('abc', 'sha1')", "a9993e364706816aba3e25717850c26c9cd0d89d"),
        ("lw.hash('abc', 'sha512'):sub(1, 16)", "ddaf35a193617aba"),
        ("lw.hash('', 'xxh3')", "2d06800538d394c2"),
        ("lw.hash('', 'xxh128')", "99aa06d3014798d86001c324468d497f"),
        ("lw.hmac('Jefe', 'what do ya want for nothing?'):sub(1, 16)", "5bdcc146bf60754e"),
    ]);
}

#[test]
fn wrong_arguments_are_errors_at_the_scripts_line() {
    assert_raises(&[
        ("lw.hash(nil)", "expected a string, got nil"),
        ("lw.hash('a', 'md4')", "one of sha1"),
        ("lw.format_time('now')", "expected a time"),
        ("lw.format_time(1e18)", "out of range"),
        ("lw.format_time(0, 10)", "0 to 9 digits"),
        ("lw.set_tag('')", "the new tag is empty"),
        ("lw.set_tag(('x'):rep(2000))", "over the limit"),
        ("lw.log('loud', 'x')", "the level is one of"),
        ("lw.counter('late')", "at the top level"),
    ]);
    for (top, expected) in [
        ("lw.received()", "no record while the script loads"),
        ("lw.counter('a-b')", "not a Prometheus metric name"),
        ("lw.counter('logweir_input_records_total')", "logweir's own"),
        ("lw.counter('a', { label = 'x' })", "the options are"),
        ("lw.counter('a', { labels = { 'x', 'x' } })", "named twice"),
        ("lw.counter('a') lw.counter('a', { labels = { 'x' } })", "there already is"),
        ("for i = 1, 1001 do lw.counter('a' .. i) end", "the limit"),
        ("lw.counter('a'):add(-1)", "not negative"),
        ("lw.counter('a'):inc('x')", "expected 0 label values"),
        ("lw.counter('a').inc()", "with a colon"),
    ] {
        let code = format!("{MODULES} {top} function f() end");
        let stage = configure(Path::new(""), &[("code", &code)]).unwrap();
        let error = stage.instantiate().err().unwrap().to_string();
        assert!(error.contains("step:1: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_new_tag_holds_for_the_results_of_one_call() {
    let code = filter(
        "if r.to then require('logweir').set_tag(r.to) end
         assert(not r.bad)
         return r.code, ts, { { part = 1 }, { part = 2 } }",
    );
    let records = [
        r#"{"to":"a","code":2}"#,
        r#"{"n":1}"#,
        r#"{"to":"b"}"#,
        r#"{"to":"c","bad":true}"#,
        r#"{"to":"d","code":-1}"#,
        r#"{"to":"t"}"#,
    ];
    let emitted = run(&mut *load(&code, &[]), &batch("t", &records));
    assert_eq!(bodies(&emitted.next.unwrap()), [records[1], records[5]]);
    let retagged: Vec<_> = emitted
        .retagged
        .iter()
        .map(|(resume, batch)| (*resume, &*batch.tag, batch.len()))
        .collect();
    assert_eq!(retagged, [(Resume::Top, "a", 2), (Resume::Top, "b", 1)]);
}
