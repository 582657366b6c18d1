use super::*;

/// Two groups that take turns, and a record with none.
fn grouped() -> Batch {
    let groups = [r#"{"resource":{"a":1,"big":9007199254740993}}"#, r#"{"resource":{"a":2}}"#];
    let [first, second] = groups.map(packed);
    let mut batch = testing::with_surroundings(batch("t", &["{}"; 5]), &first, &second);
    let slices = [batch.entries[0].group, batch.entries[0].metadata];
    for (position, entry) in batch.entries.iter_mut().enumerate() {
        entry.metadata = Default::default();
        entry.group = if position < 4 { slices[position % 2] } else { Default::default() };
    }
    batch
}

fn run_group(body: &str) -> Emitted {
    let code = format!("function g(tag, group) {body} end");
    run(&mut *load(&code, &[("call_group", "g")]), &grouped())
}

#[test]
fn each_group_is_edited_once_and_stays_shared() {
    let emitted = run_group("n = (n or 0) + 1 group.scope = { name = tag .. n } return 1, group");
    let next = emitted.next.unwrap();
    let groups: Vec<_> = next.records().map(|record| record.group().map(text)).collect();
    let first = r#"{"resource":{"a":1,"big":9007199254740993},"scope":{"name":"t1"}}"#;
    let second = r#"{"resource":{"a":2},"scope":{"name":"t2"}}"#;
    assert_eq!(
        groups.iter().map(Option::as_deref).collect::<Vec<_>>(),
        [Some(first), Some(second), Some(first), Some(second), None]
    );
    assert_eq!(next.entries[0].group, next.entries[2].group);
}

#[test]
fn all_records_of_a_group_share_its_fate() {
    let ids = |batch: &Batch| batch.entries.iter().map(|entry| entry.id.0).collect::<Vec<_>>();
    for (fate, dropped, failed, retagged) in [
        ("return -1", 2, 0, 0),
        ("error('no')", 0, 2, 0),
        ("return 1", 0, 2, 0),
        ("return 1, { group }", 0, 2, 0),
        ("group.x = ('x'):rep(300000) return 1, group", 0, 2, 0),
        ("require('logweir').set_tag('new')", 0, 0, 2),
    ] {
        let emitted = run_group(&format!("if group.resource.a == 1 then {fate} end"));
        assert_eq!(ids(emitted.next.as_ref().unwrap()), [2, 4, 5], "{fate}");
        let found = (
            emitted.dropped.iter().map(|(_, count)| count).sum(),
            emitted.failed.len(),
            emitted.retagged.iter().map(|(_, batch)| batch.len()).sum(),
        );
        assert_eq!(found, (dropped, failed, retagged), "{fate}");
    }
}
