use std::time::Instant;

use proptest::prelude::*;

use super::*;
use crate::event::msgpack::{self, write};
use crate::event::{Batch, Entry, Record, RecordId, Store, Tag, Time};
use crate::metrics::Metrics;
use crate::server::Registry;
use crate::stage::{Emitted, Emitter};
use crate::testing;

fn compiled(settings: &str) -> Result<Arc<Plan>> {
    let (keep, kept) = std::sync::mpsc::channel();
    let registry = Registry::built_in().stage("multiline", move |settings, context| {
        build(settings, context).inspect(|built| keep.send(built.0.clone()).unwrap())
    });
    let settings = if settings.starts_with('{') { settings } else { &format!("{{ {settings} }}") };
    let config = format!(
        "inputs: {{ in: {{ forward: {{ listen: '127.0.0.1:0' }} }} }}\n\
        routes: {{ main: [{{ multiline: {settings} }}, {{ drop: true }}] }}"
    );
    testing::compile(&config, &registry, &Metrics::default()).map(|_| kept.recv().unwrap())
}

/// An instance, and all that has left it.
struct Rig {
    stage: Joiner,
    sent: u128,
    left: Vec<Batch>,
    stored: usize,
    joined: u64,
    created: u64,
}

impl Rig {
    fn new(settings: &str) -> Self {
        let stage = Joiner { plan: compiled(settings).unwrap(), streams: Streams::new() };
        Self { stage, sent: 0, left: Vec::new(), stored: 0, joined: 0, created: 0 }
    }

    fn call(&mut self, batch: &Batch, call: impl FnOnce(&mut Joiner, &mut Emitter<'_>)) {
        let mut out = Emitter::new(batch, 0, false, false);
        call(&mut self.stage, &mut out);
        let Emitted { joins, next, held, failed, joined, created, .. } = out.finish().unwrap();
        assert!(failed.is_empty());
        self.left.extend(joins.into_iter().map(|join| join.batch).chain(next));
        self.stored += held.map_or(0, |(entries, _)| entries.len());
        (self.joined, self.created) = (self.joined + joined, self.created + created);
    }

    fn feed(&mut self, mut batch: Batch) {
        for entry in &mut batch.entries {
            self.sent += 1;
            (entry.id, entry.received) = (RecordId(self.sent), u64::MAX);
        }
        self.call(&batch, |stage, out| stage.process(&batch, out));
    }

    fn lines(&mut self, tag: &str, lines: &[&str]) {
        let body = |line: &&str| {
            let mut body = Vec::new();
            write::map(&mut body, 1);
            write::str(&mut body, "log");
            write::str(&mut body, line);
            body
        };
        self.feed(testing::batch_of(tag, &lines.iter().map(body).collect::<Vec<_>>()));
    }

    fn prompt(&mut self, call: impl FnOnce(&mut Joiner, &mut Emitter<'_>)) {
        let nothing =
            Batch { tag: Tag::new("").unwrap(), entries: Vec::new(), store: Store::new([]) };
        self.call(&nothing, call);
    }

    fn tick_in(&mut self, seconds: u64) {
        self.prompt(|stage, out| stage.tick(Instant::now() + Duration::from_secs(seconds), out));
    }

    /// Flushes, and checks that the accounts add up.
    fn close(&mut self) -> &mut Self {
        self.prompt(|stage, out| stage.close(out));
        let left = self.records().count() as u64;
        assert_eq!(self.sent as u64 + self.created, left + self.joined);
        self
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.left.iter().flat_map(Batch::records)
    }

    fn logs(&self) -> Vec<String> {
        let log = |record: Record<'_>| {
            crate::event::lossy(record.body().get(b"log").unwrap().token().bytes().unwrap())
                .into_owned()
        };
        self.records().map(log).collect()
    }

    fn bodies(&self) -> Vec<String> {
        self.left.iter().flat_map(testing::bodies).collect()
    }
}

/// `expected` has the records, whose lines are sent one by one and also all at once.
#[track_caller]
fn assert_joins(parser: &str, expected: &[&str]) {
    let lines: Vec<_> = expected.iter().flat_map(|record| record.split('\n')).collect();
    for size in [1, lines.len()] {
        let mut rig = Rig::new(&format!("parsers: [{parser}]"));
        lines.chunks(size).for_each(|lines| rig.lines("t", lines));
        assert_eq!(rig.close().logs(), expected);
    }
}

#[test]
fn start_continue_and_end_work_alone_and_together() {
    assert_joins("{ start: ^S }", &["x", "y", "S1\na\n\nb", "S2", "S3\nc"]);
    assert_joins("{ continue: ^- }", &["-0\n-1", "a\n-2\n-3", "b", "c"]);
    assert_joins("{ end: ';$' }", &["a\nb;", "c;", "d\ne"]);
    assert_joins("{ start: ^S, continue: ^- }", &["S\n-1", "x", "-2", "-3", "S"]);
    assert_joins("{ start: ^S, end: E$ }", &["S\na\nE", "x", "E", "S and E", "y", "S\nb", "S\nE"]);
}

#[test]
fn an_empty_first_line_adds_nothing_as_in_fluent_bit() {
    let mut rig = Rig::new("parsers: { end: END }");
    rig.lines("t", &["", "a", "END"]);
    assert_eq!(rig.logs(), ["a\nEND"]);
}

#[test]
fn python_takes_markers_and_frames_without_source() {
    let trace = "Traceback (most recent call last):\n  File \"<stdin>\", line 1, in <module>\n  \
        File \"a.py\", line 9, in f\n    return 1 / x\n           ~~^~~\n";
    let (first, second) =
        (format!("{trace}ZeroDivisionError: by zero"), format!("{trace}KeyboardInterrupt"));
    assert_joins("python", &[&first, "INFO: between", &second, "  indented"]);
}

#[test]
fn pieces_are_joined_per_output_stream_and_may_part_a_character() {
    let mut rig = Rig::new("parsers: cri");
    rig.feed(testing::batch(
        "t",
        &[
            r#"{"stream":"stdout","_p":"P","log":"a"}"#,
            r#"{"stream":"stderr","logtag":"F","log":"x"}"#,
            r#"{"stream":"stdout","_p":"F","log":"b"}"#,
            r#"{"log":"no mark"}"#,
        ],
    ));
    assert_eq!(rig.logs(), ["x", "ab", "no mark"]);

    let mut rig = Rig::new("parsers: docker");
    rig.feed(testing::batch_of("t", &[b"\x81\xa3log\xa1\xc3".to_vec()]));
    rig.feed(testing::batch_of("t", &[b"\x81\xa3log\xc4\x02\xa9\n".to_vec()]));
    assert_eq!(rig.logs(), ["é\n"]);
}

#[test]
fn a_record_is_its_first_line_with_only_the_text_changed() {
    let mut rig = Rig::new("{ field: $.a.text, stream: [$.pod], parsers: { start: ^S } }");
    let (group, metadata) = (testing::packed(r#"{"g":1}"#), testing::packed(r#"{"m":1}"#));
    let first = testing::batch(
        "t",
        &[
            r#"{"z":3.0,"pod":"a","a":{"k":[],"text":"S1","l":null},"n":1}"#,
            r#"{"pod":"b","a":{"text":"S2"}}"#,
        ],
    );
    rig.feed(testing::with_surroundings(first, &group, &metadata));
    rig.feed(testing::batch("t", &[r#"{"pod":"a","a":{"text":"more"},"n":2}"#]));
    assert_eq!(
        rig.close().bodies(),
        [
            r#"{"pod":"b","a":{"text":"S2"}}"#,
            r#"{"z":3.0,"pod":"a","a":{"k":[],"text":"S1\nmore","l":null},"n":1}"#
        ]
    );
    for record in rig.records() {
        assert_eq!(record.group().unwrap().encoded(), group);
        assert_eq!(record.metadata().unwrap().encoded(), metadata);
    }
    assert_eq!(rig.records().next().unwrap().entry.id, RecordId(2));
}

#[test]
fn only_lines_that_outlast_their_batch_are_stored() {
    let mut rig = Rig::new("parsers: { start: ^S }");
    rig.lines("t", &["S1", "a", "S2", "S3", "b"]);
    assert_eq!((rig.logs(), rig.stored), (vec!["S1\na".to_owned(), "S2".to_owned()], 2));
    let Entry { id, body, .. } = *rig.records().nth(1).unwrap().entry;
    assert_eq!(id, RecordId(3));
    assert_eq!(body, crate::event::Slice::new(0, 15..23), "it is not copied");

    let mut rig = Rig::new("{ parsers: { start: ^S }, across_frames: false }");
    rig.lines("t", &["S1", "a"]);
    assert_eq!((rig.logs(), rig.stored), (vec!["S1\na".to_owned()], 0));
}

#[test]
fn a_record_waits_for_the_timeout_and_its_stream_is_forgotten_later() {
    let mut rig = Rig::new("{ parsers: java, timeout: 1m }");
    rig.lines("t", &["a.Error: b", "\tat c"]);
    rig.tick_in(50);
    assert!(rig.left.is_empty());
    rig.tick_in(61);
    assert_eq!(rig.logs(), ["a.Error: b\n\tat c"]);
    assert_eq!(&*rig.left[0].tag, "t");
    assert!(rig.stage.streams.memory() > 0);
    rig.tick_in(1801);
    assert_eq!(rig.stage.streams.memory(), 0);
}

#[test]
fn a_record_that_keeps_growing_is_flushed_after_thirty_timeouts() {
    let mut rig = Rig::new("{ parsers: { start: ^S }, timeout: 1ms }");
    rig.lines("t", &["S"]);
    std::thread::sleep(Duration::from_millis(31));
    let before_its_last_line = Instant::now();
    rig.lines("t", &["a"]);
    rig.prompt(|stage, out| stage.tick(before_its_last_line, out));
    assert_eq!(rig.logs(), ["S\na"]);
}

#[test]
fn limits_cut_a_record_and_drop_nothing() {
    let lines = ["S", "aaa", "bbb", "cccccccccccc", "d", "e"];
    for (limit, expected) in [
        ("max_lines: 4", &["S\naaa\nbbb\ncccccccccccc", "d\ne"][..]),
        ("max_size: 9", &["S\naaa\nbbb", "cccccccccccc", "d\ne"]),
    ] {
        let mut rig = Rig::new(&format!("{{ parsers: {{ start: ^S }}, {limit} }}"));
        rig.lines("t", &lines);
        assert_eq!(rig.close().logs(), expected);
    }
}

#[test]
fn memory_is_bounded_whatever_the_number_of_streams() {
    let mut rig = Rig::new("{ parsers: { start: ^S, per: lane }, stream: pod, max_memory: 64KiB }");
    for round in 0..300 {
        rig.lines(&format!("tag.{round}"), &["S"]);
        let key = ["pod", "lane"][round % 2];
        let bodies: Vec<_> =
            (0..round).map(|n| format!(r#"{{"log":"S","{key}":"{n}"}}"#)).collect();
        rig.feed(testing::batch("t", &bodies.iter().map(String::as_str).collect::<Vec<_>>()));
        assert!(rig.stage.streams.memory() <= 64 << 10);
        assert!(rig.sent as usize - rig.records().count() < 200);
    }
    assert_eq!(rig.close().records().count() as u128, rig.sent);
    assert_eq!(rig.stage.streams.memory(), 0);
}

#[test]
fn wrong_and_useless_settings_are_refused() {
    for (settings, expected) in [
        ("parsers: []", "at least one parser"),
        ("parsers: jav", "java"),
        ("parsers: {}", "either `rules`"),
        ("parsers: { start: a, until: { equals: b } }", "either `rules`"),
        ("parsers: { until: { invert: true } }", "either `equals`"),
        ("parsers: { rules: { from: a, pattern: x, to: a } }", "from the state `start`"),
        ("parsers: { rules: { from: start, pattern: x, to: b } }", "from the state \"b\""),
        (
            "parsers: { rules: { from: [start, c], pattern: x, to: start } }",
            "leads to the state \"c\"",
        ),
        ("{ parsers: go, max_lines: 1 }", "nothing is joined"),
        ("{ parsers: go, max_memory: 2GiB }", "1GiB"),
        ("{ parsers: go, across_frames: false, timeout: 1s }", "no effect"),
    ] {
        let error = compiled(settings).err().expect(settings).to_string();
        assert!(error.contains(expected), "{settings}: {error}");
    }
}

proptest! {
    #![proptest_config(testing::seeded(64))]

    #[test]
    fn records_and_ids_do_not_depend_on_where_frames_part(
        lines in prop::collection::vec(prop::sample::select(&["S", "-", "", "E", "x", "-\n"][..]), 1..40),
        size in 1..9_usize,
    ) {
        let outcome = |size| {
            let mut rig = Rig::new("{ parsers: { start: S, continue: '^(-|$)', end: E }, max_lines: 4 }");
            lines.chunks(size).for_each(|lines| rig.lines("t", lines));
            (rig.close().logs(), rig.records().map(|record| record.entry.id).collect::<Vec<_>>())
        };
        prop_assert_eq!(outcome(size), outcome(lines.len()));
    }

    #[test]
    fn any_records_come_out_sound(bodies in prop::collection::vec(testing::any_record(), 1..12)) {
        let mut rig = Rig::new("{ field: a, stream: b, parsers: [cri_file, docker_file, docker_driver, \
            { field: $.c.a, start: a, per: d }, { until: { field: c, ends_with: a } }, { continue: b }] }");
        bodies.chunks(5).for_each(|bodies| rig.feed(testing::batch_of("t", bodies)));
        for record in rig.close().records() {
            let body = record.body().encoded();
            prop_assert_eq!(msgpack::check(body).unwrap().encoded(), body);
        }
    }
}

#[test]
fn a_record_can_take_the_time_of_what_closes_it() {
    let (mut rig, before) =
        (Rig::new("parsers: { start: ^S }, closing_line: { time: true }"), Time::now());
    let mut lines = testing::batch("a", &[r#"{"log":"S1"}"#, r#"{"log":"a"}"#, r#"{"log":"S2"}"#]);
    lines.entries[2].time = Time::from_seconds(7);
    rig.feed(lines);
    rig.tick_in(3);
    let times: Vec<_> =
        rig.left.iter().flat_map(|batch| &batch.entries).map(|it| it.time).collect();
    assert!(
        matches!(times[..], [closed, late] if closed.seconds() == 7 && late >= before),
        "{times:?}"
    );
}
