use proptest::prelude::*;

use super::*;
use crate::event::msgpack::{self, MAX_DEPTH, write};
use crate::metrics::Metrics;
use crate::stage::{Emitted, StageContext, grep};
use crate::testing::{
    any_record, batch, batch_of, bodies, packed, seeded, text, with_surroundings,
};

/// `step` is a kind, a colon and its settings.
fn stage(step: &str) -> settings::Result<Box<dyn Stage>> {
    let (kind, settings) = step.split_once(':').unwrap();
    let node = crate::config::node_of(settings)?;
    let context = StageContext { name: "test", metrics: &Metrics::default() };
    match kind {
        "grep" => grep::build(node.parse()?, &context)?.instantiate(),
        "modify" => modify::build(node.parse()?, &context)?.instantiate(),
        "nest" => nest::build(node.parse()?, &context)?.instantiate(),
        "flatten" => flatten::build(node.parse()?, &context)?.instantiate(),
        "lift" => nest::build_lift(node.parse()?, &context)?.instantiate(),
        "convert" => convert::build(node.parse()?, &context)?.instantiate(),
        "rename_keys" => rename_keys::build(node.parse()?, &context)?.instantiate(),
        _ => dedot::build(node.parse()?, &context)?.instantiate(),
    }
}

fn run(step: &str, batch: &Batch) -> Emitted {
    let mut out = Emitter::new(batch, 0, false, false);
    stage(step).unwrap().process(batch, &mut out);
    out.finish().unwrap()
}

/// The body with its keys in order, or the reason why there is none. Quotes are single.
fn outcome(step: &str, record: &str) -> String {
    let emitted = run(step, &batch("a.b", &[&record.replace('\'', "\"")]));
    match (emitted.next, emitted.failed.first()) {
        (Some(next), _) => bodies(&next)[0].replace('"', "'"),
        (None, Some((_, failure))) => failure.reason.to_owned(),
        (None, None) => emitted.dropped[0].0.to_owned(),
    }
}

/// Each line has a step, a record and its outcome.
#[track_caller]
fn assert_table(table: &str) {
    for line in table.trim().lines() {
        let [step, record, expected] = line.split(" | ").map(str::trim).collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        assert_eq!(outcome(step, record), expected, "{line}");
    }
}

#[test]
fn modify_works_at_any_depth_and_keeps_the_order() {
    assert_table(
        r#"
        modify: [set: {a: x, $.m.n.o: {json: '[1.0]'}}] | {'a':1,'m':null,'z':3.0} | {'a':'x','m':{'n':{'o':[1.0]}},'z':3.0}
        modify: [set: {'$.l[-1].k': x, '$.l[0]': y}] | {'l':[1,{}]} | {'l':['y',{'k':'x'}]}
        modify: [set: {$.a.b: x}] | {'a':'text'} | not_a_map
        modify: [set: {$.a.b: x}] | {'a':[]} | not_a_map
        modify: [set: {'$.a[1]': x}] | {'a':[0]} | not_a_map
        modify: [remove: a, set: {b: '${tag[1]}${$.a}$$'}] | {'a':7} | {'b':'b7$'}
        modify: [add: {$.m.a: x, $.m.b: x}] | {'m':{'a':null}} | {'m':{'a':null,'b':'x'}}
        modify: [rename: {a: z, b: c}] | {'a':1,'b':2,'c':3} | {'z':1,'b':2,'c':3}
        modify: [hard_rename: {$.m.b: $.m.a}] | {'m':{'a':1,'b':2,'c':3}} | {'m':{'a':2,'c':3}}
        modify: [rename: {a: $.a.b, $.m.x: x}] | {'a':1,'m':{'x':2}} | {'m':{},'a':{'b':1},'x':2}
        modify: [hard_rename: {$.a.b: a}] | {'a':{'b':1,'c':2}} | {'a':1}
        modify: [copy: {m: $.m.m}] | {'m':{'x':1}} | {'m':{'x':1,'m':{'x':1}}}
        modify: [remove: [$.m.a, $.no.a, {prefix: _, under: '$.l[0]'}]] | {'m':{'a':1},'l':[{'_x':1}],'_y':2} | {'m':{},'l':[{}],'_y':2}
        modify: [remove: $.m.s] | {'m':{'s':1},'m':{'s':2,'s':3}} | {'m':{}}
        modify: [allow: [a, $.m.n.x, $.s.x]] | {'b':0,'m':{'n':{'x':1,'y':2},'o':3},'s':'text','a':4} | {'m':{'n':{'x':1}},'a':4}
        modify: [allow: [$.m.x, {prefix: m}]] | {'m':{'x':1,'y':2}} | {'m':{'x':1,'y':2}}
        modify: [move_to_start: [c, $.b.y], move_to_end: a] | {'a':1,'b':{'x':1,'y':2},'c':3} | {'c':3,'b':{'y':2,'x':1},'a':1}
        modify: [extract: {field: $.m.l, pattern: '(?<l>\d+)(?<u>ms)?'}] | {'m':{'l':'a 12'}} | {'m':{'l':'12','u':''}}
        modify: [sha256: a] | {'a':['secret']} | bad_type
        modify: {rules: [remove: a], drop_empty: true} | {'a':1} | empty
        modify: {rules: [remove: a], drop_empty: true, if: {field: a, exists: true}} | {} | {}
        "#,
    );
}

#[test]
fn nest_and_lift_lose_no_value_by_default() {
    assert_table(
        "
        nest: {fields: [{prefix: _}, $.m.x], under: $.s.t, remove_prefix: _} | {'_a':1,'s':{'t':{'o':0}},'m':{'x':2}} | {'s':{'t':{'o':0,'a':1,'x':2}},'m':{}}
        nest: {fields: a, under: s} | {'a':1,'s':'text'} | not_a_map
        nest: {fields: a, under: s} | {'b':1} | {'b':1}
        lift: {field: $.k.l, add_prefix: l_} | {'k':{'l':{'a':1},'h':2}} | {'k':{'h':2,'l_a':1}}
        lift: {field: m} | {'a':1,'m':{'a':2,'b':3}} | {'a':1,'m':{'a':2},'b':3}
        lift: {field: m, remove_prefix: _} | {'m':{'_a':1,'a':2}} | {'m':{'_a':1},'a':2}
        lift: {field: m, remove_prefix: _, overwrite: true} | {'b':0,'m':{'_b':1}} | {'b':1}
        lift: {field: m} | {'a':1,'m':{'m':2,'a':3,'b':4}} | {'a':1,'m':{'m':2,'a':3},'b':4}
        lift: {field: m, remove_prefix: _} | {'m':{'_m':1,'m':2}} | {'m':{'_m':1,'m':2}}
        nest: {fields: [$.a.id, $.b.id], under: s} | {'a':{'id':1},'b':{'id':2}} | {'a':{},'b':{},'s':{'id':1,'id_':2}}
        nest: {fields: {prefix: a}, under: s} | {'a':1,'a_':2,'s':{'a':0}} | {'s':{'a':0,'a_':2,'a_2':1}}
        nest: {fields: [_a, a], under: s, remove_prefix: _} | {'_a':1,'a':2} | {'s':{'a':1,'a_':2}}
        nest: {fields: a, under: s, overwrite: true} | {'a':1,'s':{'a':0,'b':0}} | {'s':{'a':1}}
        lift: {field: m} | {'m':{'m':2,'b':3}} | {'b':3,'m':2}
        ",
    );
}

#[test]
fn conversions_are_exact_or_invalid() {
    assert_table(
        "
        convert: [{field: $.m.a, type: int}, {field: b, type: int}] | {'m':{'a':' 18446744073709551615 '},'b':'-2.9'} | {'m':{'a':18446744073709551615},'b':-2}
        convert: [{field: a, type: int}] | {'a':'18446744073709551616'} | bad_type
        convert: [{field: a, type: int}] | {'a':'12ms'} | bad_type
        convert: [{field: a, type: int}, {field: b, type: int}] | {'a':null} | {'a':null}
        convert: [{field: a, type: uint}] | {'a':-1} | bad_type
        convert: [{field: a, type: float}] | {'a':'1e999'} | bad_type
        convert: [{field: a, type: hex, to: b}, {field: c, type: float}] | {'a':'0xff','c':3} | {'a':'0xff','c':3.0,'b':255}
        convert: [{field: a, type: bool}, {field: b, type: bool}] | {'a':'Off','b':2} | {'a':false,'b':true}
        convert: [{field: a, type: string}, {field: b, type: string}] | {'a':[1,{}],'b':0.1} | {'a':'[1,{}]','b':'0.1'}
        convert: {fields: [{field: a, type: bool}], invalid: keep} | {'a':'maybe'} | {'a':'maybe'}
        ",
    );
}

#[test]
fn integers_are_compared_exactly() {
    assert_table(
        "
        grep: {keep: {field: a, above: 9007199254740992}} | {'a':9007199254740993} | {'a':9007199254740993}
        grep: {keep: {field: a, above: 9007199254740992.0}} | {'a':'9007199254740993ms'} | {'a':'9007199254740993ms'}
        grep: {keep: {field: a, at_least: 9007199254740993}} | {'a':9007199254740992.0} | filtered
        grep: {keep: {field: a, below: 18446744073709551615}} | {'a':18446744073709551614} | {'a':18446744073709551614}
        grep: {keep: {field: a, above: 2, at_most: 2.5}} | {'a':'2.5e'} | {'a':'2.5e'}
        ",
    );
}

#[test]
fn flatten_joins_keys_but_refuses_to_multiply_a_record() {
    let nested = "{'a':{'b':{'c':1},'l':[{'x':{}}],'none':{}},'d':2}";
    assert_eq!(outcome("flatten: {separator: .}", nested), "{'a.b.c':1,'a.l':[{'x':{}}],'d':2}");
    let clashing = "{'a':{'b':1},'a_b':2,'c':3}";
    assert_eq!(outcome("flatten: {}", clashing), "{'a_b':2,'c':3,'a_b_':1}");
    assert_eq!(outcome("flatten: {overwrite: true}", clashing), "{'a_b':2,'c':3}");
    let members: Vec<_> = (0..1000).map(|n| format!("'{n}':1")).collect();
    let wide = format!("{{'{}':{{{}}}}}", "k".repeat(1000), members.join(","));
    assert_eq!(outcome("flatten: {}", &wide), "too_large");
}

#[test]
fn dedot_numbers_keys_that_would_clash() {
    assert_table(
        "
        dedot: {} | {'x.y':1,'x_y':2,'x_y_2':3,'x.y.3':4} | {'x_y_4':1,'x_y':2,'x_y_2':3,'x_y_3':4}
        dedot: {} | {'l':[{'a.b_c':{'d.e':1},'a_b.c':2}]} | {'l':[{'a_b_c':{'d_e':1},'a_b_c_2':2}]}
        dedot: {} | {'a.b':1,'a.b':2} | {'a_b':2}
        dedot: {field: $.k.l, separator: __} | {'a.b':1,'k':{'l':{'c.d':2}}} | {'a.b':1,'k':{'l':{'c__d':2}}}
        ",
    );
}

#[test]
fn conditions_read_numbers_and_booleans_as_text() {
    assert_table(
        "
        grep: {keep: [{field: a, equals: [1, 2]}, {field: b, matches: ^t}]} | {'a':2,'b':true} | {'a':2,'b':true}
        grep: {keep: [{field: a, equals: 1}, {field: b, exists: true}]} | {'a':1} | filtered
        grep: {drop: [{field: a, equals: 1}, {field: b, exists: true}]} | {'a':1} | filtered
        grep: {drop: {field: a, at_least: 500, below: 600}} | {'a':'503 Unavailable'} | filtered
        grep: {drop: {field: a, below: 600}} | {'a':'none'} | {'a':'none'}
        grep: {drop: {field: {prefix: x, under: m}, type: list}} | {'m':{'x1':1,'x2':[]}} | filtered
        grep: {keep: {not: {field: a, matches: ''}}} | {'a':null} | {'a':null}
        ",
    );
}

#[test]
fn useless_settings_are_refused() {
    for (step, expected) in [
        ("grep: {}", "needs `keep` or `drop`"),
        ("grep: {keep: {field: a}}", "test.yaml:1:9: expected `exists` alone"),
        ("grep: {keep: {field: a, type: null}}", "null needs quotes"),
        ("grep: {keep: {not: {field: a, exists: true}, equals: b}}", "alone"),
        ("modify: {if: [], rules: [remove: a]}", "expected a condition"),
        ("modify: [set: {}]", "the map is empty"),
        ("modify: [set: {a: $b}]", "$$ for a dollar sign"),
        ("modify: [rename: {a: $.a}]", "test.yaml:1:3: both names"),
        ("modify: [remove: '$.a[0]']", "not an item"),
        ("modify: [remove: {prefix: a, key: b}]", "expected one of"),
        ("modify: [allow: '$.a[0].b']", "whole or not at all"),
        ("modify: [extract: {field: a, pattern: (b)}]", "no named group"),
        ("modify: {in: group, rules: [uuid: a]}", "share their group"),
        ("dedot: {separator: .}", "without a dot"),
        ("nest: {fields: a, under: b, prefix: c}", "unknown key"),
        ("nest: {field: a, under: b}", "did you mean `fields`"),
        ("lift: {field: a, under: b}", "unknown key \"under\""),
    ] {
        let error = stage(step).err().expect(step).to_string();
        assert!(error.contains(expected), "{step}: {error}");
    }
}

#[test]
fn no_edit_nests_a_record_past_the_limit() {
    let nested = |levels: usize| format!("{}1{}", "{'a':".repeat(levels), "}".repeat(levels));
    for step in ["nest: {fields: a, under: a}", "modify: [rename: {a: $.a.b}]"] {
        assert_eq!(outcome(step, &nested(MAX_DEPTH - 1)).matches('{').count(), MAX_DEPTH);
        assert_eq!(outcome(step, &nested(MAX_DEPTH)), "too_deep");
    }
    let set = |keys: usize| outcome(&format!("modify: [set: {{${}: x}}]", ".a".repeat(keys)), "{}");
    assert_eq!(set(MAX_DEPTH).matches('{').count(), MAX_DEPTH);
    assert_eq!(set(MAX_DEPTH + 1), "too_deep");
}

#[test]
fn many_keys_that_clash_stay_short_and_apart() {
    let key = |n: usize| (0..14).map(|bit| ['.', '_'][n >> bit & 1]).collect::<String>();
    let mut record = Vec::new();
    write::map(&mut record, 1 << 14);
    for n in 0..1 << 14 {
        write::str(&mut record, key(n));
        write::nil(&mut record);
    }
    let next = run("dedot: {}", &batch_of("a", &[record])).next.unwrap();
    let keys: foldhash::HashSet<_> =
        next.record(0).body().members().map(|(key, _)| key.encoded()).collect();
    assert_eq!(keys.len(), 1 << 14);
    assert!(keys.iter().all(|key| key.len() < 22));
}

#[test]
fn records_go_on_sharing_an_edited_group() {
    let records = batch("a", &["{}", r#"{"skip":1}"#, "{}"]);
    let records = with_surroundings(records, &packed(r#"{"scope":{}}"#), &[]);
    let step =
        "modify: {in: group, if: {field: skip, exists: false}, rules: [set: {$.scope.name: x}]}";
    let next = run(step, &records).next.unwrap();
    assert_eq!(text(next.record(0).group().unwrap()), r#"{"scope":{"name":"x"}}"#);
    assert_eq!(next.entries[0].group, next.entries[2].group);
    assert_eq!(next.entries[1].group, records.entries[1].group);

    let step =
        format!("modify: {{in: group, rules: [set: {{a: {}}}]}}", "x".repeat(MAX_GROUP_BYTES));
    assert_eq!(run(&step, &records).failed[2].1.reason, "too_large");
}

#[test]
fn a_uuid_follows_from_the_id_and_the_rule() {
    let uuids = || {
        let next = run("modify: [uuid: a, uuid: b]", &batch("a", &["{}", "{}"])).next.unwrap();
        let values = next.records().flat_map(|record| record.body().members());
        values.map(|(_, uuid)| text(uuid)).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(uuids().len(), 4);
    assert_eq!(uuids(), uuids());
}

const STEPS: [&str; 7] = [
    "modify: [set: {$.a.b: '${$.c.d}'}, hard_rename: {b: $.c.a, $.d.a: $.d.b}, copy: {c: '$.d[0]'}]",
    "modify: [remove: [$.a.a, {matches: '[^a-c]', under: b}], allow: [$.a.b.c, b], move_to_start: b]",
    "modify: {if: {field: $.a.b, matches: .}, rules: [sha256: $.a.b]}",
    "nest: {fields: [a, $.b.c], under: $.d.d, add_prefix: .}",
    "lift: {field: a, remove_prefix: b}",
    "convert: {fields: [{field: a, type: int}, {field: b, type: string}], like: content_modifier}",
    "dedot: {}",
];

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_record_comes_out_valid_and_as_it_would_alone(a in any_record(), b in any_record()) {
        let records = [a.clone(), a, b.clone(), b];
        let results = |step: &str, records: &[Vec<u8>]| -> Vec<Vec<u8>> {
            let next = run(step, &batch_of("t", records)).next;
            next.iter().flat_map(Batch::records).map(|it| it.body().encoded().to_vec()).collect()
        };
        for step in STEPS {
            let together = results(step, &records);
            prop_assert!(together.iter().all(|body| msgpack::check(body).is_ok()), "{step}");
            let alone: Vec<_> = records.chunks(1).flat_map(|one| results(step, one)).collect();
            prop_assert_eq!(together, alone, "{}", step);
        }
    }

    #[test]
    fn what_no_rule_names_keeps_its_bytes(record in any_record()) {
        let records = batch_of("t", &[record]);
        for step in ["modify: [remove: $.absent.a, rename: {absent: a}]", "lift: {field: absent}", "nest: {fields: absent, under: a}"] {
            prop_assert_eq!(run(step, &records).next.unwrap().entries[0].body, records.entries[0].body);
        }
        let there = run("modify: [set: {$.new.x: y}, rename: {new: newer}]", &records).next.unwrap();
        let back = run("modify: [remove: newer]", &there).next.unwrap();
        prop_assert_eq!(back.record(0).body(), records.record(0).body());
    }
}

#[test]
fn keys_are_renamed_by_their_first_rule_and_lose_no_value_by_default() {
    assert_table(
        r"
        rename_keys: [{ matches: '^_(.+)', to: '$$$1' }, { matches: _, replace_with: '-' }] | {'_a_b':[[{'c_d_':1}]]} | {'$a_b':[[{'c-d-':1}]]}
        rename_keys: [{ matches: '^[ab]$', to: c }] | {'a':1,'c':2,'b':3} | {'c_2':1,'c':2,'c_3':3}
        rename_keys: { rules: { matches: '^[ab]$', to: c }, overwrite: true } | {'a':1,'d':2,'c':3} | {'c':3,'d':2}
        dedot: { reach: top } | {'a.b':{'c.d':1}} | {'a_b':{'c.d':1}}
        ",
    );
    let record = format!("{{'{}':1}}", "a".repeat(1000));
    let squaring = r"rename_keys: [{ matches: '(?=(a*))a', replace_with: $1 }]";
    assert_eq!(outcome(squaring, &record), "too_large");
}
