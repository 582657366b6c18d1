//! Ruby expressions. An input is one, and is evaluated on a record.

use super::records::{batch, packed};
use super::{Check, texts};
use crate::event::Tag;
use crate::event::msgpack::{self, MAX_DEPTH, Value};
use crate::expression::{Compiler, Val};

pub const RUBY: Check = Check { name: "expression", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let lines = include_str!("../expression/tests/ruby.tsv").lines();
    texts(&lines.filter_map(|line| line.split('\t').next()).collect::<Vec<_>>())
}

fn run(input: &[u8]) -> bool {
    let (source, mut compiler) = (String::from_utf8_lossy(input), Compiler::default());
    let _ = compiler.template(&source, true);
    let Ok(code) = compiler.code(&source) else { return false };
    let body = packed(include_str!("../expression/tests/record.json"));
    let records = batch(Tag::new("kube.é..log").expect("a short tag"), &body);
    let mut evaluator = compiler.evaluator();
    let m = evaluator.machine(records.record(0)).expect("a small record");
    for value in m.value(&code).into_iter().chain([Val::Hash(m.record)]) {
        let mut out = Vec::new();
        if m.pack(value, &mut out).is_ok() {
            let nests_within = |value: Value<'_>| msgpack::nests_within(value, MAX_DEPTH);
            assert!(msgpack::check(&out).is_ok_and(nests_within), "{source} gives no fit value");
        }
    }
    true
}
