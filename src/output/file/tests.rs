use std::path::Path;

use tempfile::TempDir;

use super::journal::{Journal, Planned};
use super::*;
use crate::metrics::Metrics;
use crate::output::{Answer, Verdict};
use crate::testing::{batch, settings};

struct Rig(TempDir);

impl Rig {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// As after a start. `more` has further settings.
    fn open(&self, path: &str, more: &str) -> (File, Files) {
        let root = self.0.path().display();
        let yaml = format!("{{ path: '{root}/out/{path}', format: text, {more} }}");
        let context = OutputContext { name: "out", metrics: &Metrics::default() };
        let output = build(settings(&yaml), &context).unwrap();
        let mut sink = Files::new(output.0.clone());
        sink.resume(self.0.path()).unwrap();
        (output, sink)
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.path().join("out").join(file)).unwrap()
    }

    fn cut(&self, file: &str, bytes: u64) {
        let file = std::fs::File::options().write(true).open(self.0.path().join(file)).unwrap();
        file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
    }
}

/// Commits these of the records `one` to `four`.
fn commit((output, sink): &mut (File, Files), records: std::ops::Range<usize>) -> Answer {
    let bodies = ["one", "two", "three", "four"].map(|word| format!(r#"{{"w":"{word}"}}"#));
    let batch = batch("t", &bodies.each_ref().map(String::as_str));
    let mut paths = output.0.path.renderer();
    records.for_each(|at| sink.write(paths.render(batch.record(at)), &batch, at..at + 1));
    sink.commit().answer
}

#[test]
fn records_that_come_again_after_crashes_are_written_once() {
    let rig = Rig::new();
    commit(&mut rig.open("log", ""), 0..3);
    let mut second = rig.open("log", "");
    commit(&mut second, 0..1);
    second.1.lease_finished();
    let mut third = rig.open("log", "");
    commit(&mut third, 1..4);
    assert_eq!(rig.read("log"), "one\ntwo\nthree\nfour\n");
}

#[test]
fn the_files_decide_about_an_append_that_was_cut_short() {
    const OUTCOME_BYTES: u64 = 10;
    for lost in [0, 1, 7, 10] {
        let rig = Rig::new();
        let mut first = rig.open("log", "");
        commit(&mut first, 0..1);
        first.1.lease_finished();
        commit(&mut first, 1..3);
        rig.cut("appends", OUTCOME_BYTES);
        rig.cut("out/log", lost);
        let mut second = rig.open("log", "");
        assert_eq!(rig.read("log"), if lost == 0 { "one\ntwo\nthree\n" } else { "one\n" });
        commit(&mut second, 1..4);
        assert_eq!(rig.read("log"), "one\ntwo\nthree\nfour\n");
    }
}

#[test]
fn failed_appends_do_not_add_up_in_the_journal() {
    let rig = Rig::new();
    commit(&mut rig.open("log", ""), 0..1);
    let size = || rig.0.path().join("appends").metadata().unwrap().len();
    let (before, mut journal) = (size(), Journal::open(rig.0.path(), SystemTime::now()).unwrap());
    for _ in 0..3 {
        let failing = Planned { path: "full".as_ref(), start: 0, bytes: b"two\n", ids: &[] };
        journal.plan(&[failing]).unwrap();
        journal.conclude(&[false]);
    }
    assert_eq!(size(), before);
    commit(&mut rig.open("log", ""), 0..2);
    assert_eq!(rig.read("log"), "one\ntwo\n");
}

#[test]
fn a_full_part_is_followed_by_the_next_also_after_a_restart() {
    let rig = Rig::new();
    for record in 0..4 {
        commit(&mut rig.open("log_${part}", "parts: { max_size: 8 }"), record..record + 1);
    }
    assert_eq!([rig.read("log_0"), rig.read("log_1")], ["one\ntwo\n", "three\nfour\n"]);
}

#[test]
fn a_path_that_cannot_be_written_harms_only_its_records() {
    let rig = Rig::new();
    std::fs::create_dir_all(rig.0.path().join("out/two")).unwrap();
    let Answer::Each(verdicts) = commit(&mut rig.open("${$.w}", ""), 0..3) else { panic!() };
    assert!(matches!(verdicts[..], [Verdict::Delivered, Verdict::Park(_), Verdict::Delivered]));
    assert!(matches!(commit(&mut rig.open("two", ""), 3..4), Answer::Failed(_)));
}

#[test]
fn values_stay_within_their_name() {
    for (template, a, b, expected) in [
        ("/l/${$.a}/${$.b}", "../../etc", "x\\u0000\\ny", "/l/.._.._etc/x__y"),
        ("/l/${$.a}/${$.b}", "..", ".", "/l/__/_"),
        ("/l/../m/${$.a}.${$.b}/x", ".", "", "/l/../m/__/x"),
        ("${$.a}/etc/${$.b}", "", "", ".//etc/_"),
        ("/l/$${part}${$.a}.%Y", "%d${tag}", "", "/l/${part}%d${tag}.2023"),
    ] {
        let features = Features { time_zone: Some(jiff::tz::TimeZone::UTC), ..Features::default() };
        let path = PathTemplate::new(&settings(&format!("'{template}'")), &features).unwrap();
        let records = batch("t", &[&format!(r#"{{"a":"{a}","b":"{b}"}}"#)]);
        assert_eq!(Path::new(path.renderer().render(records.record(0))).to_str(), Some(expected));
    }
}
