use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_ipc::reader::FileReader;
use tempfile::TempDir;

use super::append::Step;
use super::values::Converter;
use super::*;
use crate::event::msgpack;
use crate::metrics::Metrics;
use crate::output::Answer;
use crate::testing::{batch_of, packed, settings};

struct Rig(TempDir);

impl Rig {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// As after a start. Sinks with the same `queue` are runs of one output.
    fn open(&self, name: &str, queue: &str) -> Table {
        let yaml = format!(
            "{{ path: {:?}, schema_defs: 'n=Int32;stat_enabled,s=Utf8', filesize_threshold: 1 }}",
            self.path(name)
        );
        let context = OutputContext { name: "out", metrics: &Metrics::default() };
        let mut sink = Table::new(build(settings(&yaml), &context).unwrap().0);
        fs::create_dir_all(self.path(queue)).unwrap();
        sink.resume(&self.path(queue)).unwrap();
        sink
    }

    fn numbers(&self, name: &str) -> Vec<i32> {
        let Ok(file) = File::open(self.path(name)) else { return Vec::new() };
        let batches = FileReader::try_new(file, None).unwrap().map(|it| it.unwrap());
        batches.flat_map(|it| it.column(0).as_primitive::<Int32Type>().values().to_vec()).collect()
    }

    /// Appends 0 and 1, and then crashes after `steps` of appending 2 and 3, and `bytes` of the
    /// next. Tells whether any step was left.
    fn crash(&self, steps: usize, bytes: usize) -> bool {
        let mut sink = self.open("a", "queue");
        commit(&mut sink, 0..2);
        write(&mut sink, 2..4, 1);
        let sink::Gathered { columns, rows, ids, .. } = std::mem::take(&mut sink.gathered);
        let (locked, plan, batch) =
            sink.store.prepare(&self.path("a"), columns, rows, ids).unwrap();
        let all = plan.steps(&batch);
        all[..steps].iter().for_each(|step| step.take(&locked.file).unwrap());
        if let Some(&Step::Write(start, whole)) = all.get(steps) {
            Step::Write(start, &whole[..bytes.min(whole.len())]).take(&locked.file).unwrap();
        }
        steps < all.len()
    }
}

fn write(sink: &mut Table, numbers: Range<usize>, padding: usize) {
    let body = |n| packed(&format!(r#"{{"n":{n},"s":"{}"}}"#, "x".repeat(padding)));
    sink.write("", &batch_of("t", &(0..numbers.end).map(body).collect::<Vec<_>>()), numbers);
}

fn commit(sink: &mut Table, numbers: Range<usize>) {
    write(sink, numbers, 1);
    assert!(matches!(sink.commit().answer, Answer::AllBut(others) if others.is_empty()));
}

#[test]
fn a_crash_at_any_step_leaves_each_row_once_also_under_another_path() {
    for (bytes, next) in [(0, "a"), (5, "b"), (100, "a"), (usize::MAX, "b")] {
        for steps in 0.. {
            let rig = Rig::new();
            let has_more = rig.crash(steps, bytes);
            if steps > 0 {
                assert_eq!(rig.numbers("a")[..2], [0, 1], "it can be read before any mending");
            }
            // The first restart gets nowhere.
            drop(rig.open(next, "queue"));
            commit(&mut rig.open(next, "queue"), 0..5);
            assert_eq!([rig.numbers("a"), rig.numbers("b")].concat(), [0, 1, 2, 3, 4], "{steps}");
            if !has_more {
                break;
            }
        }
    }
}

#[test]
fn rows_that_another_writer_adds_after_a_crash_stay() {
    for steps in 1.. {
        let rig = Rig::new();
        let has_more = rig.crash(steps, 5);
        commit(&mut rig.open("a", "other"), 8..10);
        commit(&mut rig.open("a", "queue"), 0..4);
        let mut numbers = rig.numbers("a");
        numbers.sort();
        assert_eq!(numbers, [0, 1, 2, 3, 8, 9], "{steps}");
        if !has_more {
            break;
        }
    }
}

#[test]
fn a_file_that_is_cut_within_its_last_append_is_mended() {
    for lost in (1..700).step_by(37) {
        let rig = Rig::new();
        rig.crash(16, 0);
        let file = File::options().write(true).open(rig.path("a")).unwrap();
        file.set_len(file.metadata().unwrap().len() - lost).unwrap();
        commit(&mut rig.open("a", "queue"), 0..4);
        assert_eq!(rig.numbers("a"), [0, 1, 2, 3], "{lost}");
    }
}

#[test]
fn the_last_footer_is_restored_without_taking_rows_back() {
    let rig = Rig::new();
    let mut sink = rig.open("a", "queue");
    commit(&mut sink, 0..2);
    sink.lease_finished();
    let whole = fs::read(rig.path("a")).unwrap();
    fs::write(rig.path("a"), [&whole[..whole.len() - 50], &[7; 999]].concat()).unwrap();
    rig.open("b", "queue");
    assert_eq!(fs::read(rig.path("a")).unwrap(), whole);
}

#[test]
fn a_file_that_was_only_begun_is_finished() {
    for length in [0, 3, 100] {
        let (rig, columns) = (Rig::new(), schema::parse("n=Int32").unwrap());
        let before = footer::blank_file(schema::for_new_file(&columns));
        fs::write(rig.path("a"), &before[..length]).unwrap();
        let plan = append::Plan { path: rig.path("a"), before, ..Default::default() };
        journal::Journal::open(rig.0.path()).unwrap().0.plan(&plan, &<_>::default()).unwrap();
        rig.open("b", "");
        assert_eq!(fs::read(rig.path("a")).unwrap(), plan.before);
    }
}

#[test]
fn a_full_file_is_renamed_and_its_rows_are_still_known() {
    let rig = Rig::new();
    let mut sink = rig.open("a", "queue");
    for n in 0..3 {
        write(&mut sink, n..n + 1, 1 << 20);
        sink.commit();
    }
    commit(&mut rig.open("a", "queue"), 0..4);
    assert_eq!(["a.1", "a.2", "a.3", "a"].map(|name| rig.numbers(name)), [[0], [1], [2], [3]]);
}

#[test]
fn each_batch_gets_the_next_free_number() {
    let rig = Rig::new();
    fs::write(rig.path("f1"), "taken").unwrap();
    let mut sink = rig.open("f%q", "queue");
    (0..2).for_each(|n| commit(&mut sink, n..n + 1));
    commit(&mut rig.open("f%q", "queue"), 0..4);
    assert_eq!(["f0", "f2", "f3"].map(|name| rig.numbers(name)), [&[0][..], &[1], &[2, 3]]);
}

#[test]
fn other_files_are_left_alone_and_failing_doubles_nothing() {
    let other = |it| footer::blank_file(schema::for_new_file(&schema::parse(it).unwrap()));
    for content in [b"text".into(), b"ARROW1\0\0".into(), other("n=Int64,s=Utf8"), other("n=Int32")]
    {
        let rig = Rig::new();
        commit(&mut rig.open("a", "queue"), 0..2);
        fs::write(rig.path("b"), &content).unwrap();
        let mut sink = rig.open("b", "queue");
        write(&mut sink, 0..4, 1);
        assert!(matches!(sink.commit().answer, Answer::Failed(it) if it.reason == "other_file"));
        assert_eq!(fs::read(rig.path("b")).unwrap(), content);
        fs::remove_file(rig.path("b")).unwrap();
        commit(&mut sink, 0..4);
        assert_eq!(rig.numbers("b"), [2, 3]);
    }
}

#[test]
fn a_value_is_stored_as_it_is_or_not_at_all() {
    let stored = |kind: &str, json: &str| {
        let kind = &schema::parse(&format!("x={kind}")).unwrap()[0].kind;
        let (value, mut cells) = (packed(json), columns::Cells::new(kind));
        Converter::default()
            .value(kind, msgpack::check(&value).unwrap(), &mut cells.values)
            .ok()?;
        cells.end_value(true);
        Some(cells.bounds().map_or(-1, |[least, _]| least))
    };
    let fitting: &[(_, _, i128)] = &[
        ("Int8", "-128", -128),
        ("Int32", "3.0", 3),
        ("Int32", r#""1200""#, 1200),
        ("Uint64", r#""18446744073709551615""#, u64::MAX.into()),
        ("Decimal(5,2)", "999.99", 99_999),
        ("Decimal(5,2)", r#""-0.0500""#, -5),
        ("Decimal", r#""1.05e3""#, 105_000_000_000),
        ("Float16", "65504", 0x7bff),
        ("Timestamp[ms]", r#""1970-01-01T09:00:01.5+09:00""#, 1500),
        ("Timestamp[sec]", r#""1970-01-01 09:00:01 JST""#, 1),
        ("Timestamp[sec]", r#""02/Jan/1970 00:00:00""#, 86_400),
        ("Timestamp[sec]", r#""02/Jan/1970:01:00:00 +0100""#, 86_400),
        ("Timestamp[ms]", r#""1700000000.123""#, 1_700_000_000_123),
        ("Date", r#""19700103""#, 2),
        ("Time[ms]", r#""00:01:02.003""#, 62_003),
        ("Date", r#""1970-01-03""#, 2),
        ("Date[ms]", "-1", -86_400_000),
    ];
    for &(kind, json, number) in fitting {
        assert_eq!(stored(kind, json), Some(number), "{json} as {kind}");
    }
    for (kind, misfits) in [
        ("Int8", r#"128 1.5 "12abc" "" "-" true [1] 1e300"#),
        ("Uint64", r#"-1 "18446744073709551616""#),
        ("Decimal(5,2)", r#"1000 0.001 "1e2147483647" "1.2.3""#),
        ("Float16", "65520 1e-10"),
        ("Float32", "1e39"),
        ("Float64", r#""1e999" "1e-999" "x""#),
        ("Bool", r#"2 "yes""#),
        ("Timestamp", r#"1700000000000 "404" "12:00:00" "2023-02-30" "soon""#),
        ("Timestamp[ns]", r#""2300-01-01""#),
        ("Time", r#""25:61:00" "1224""#),
        ("Ipaddr4", r#""1.2.3" "::1" "10.0.0.0/8" 5"#),
        ("Ipaddr6", r#""1.2.3.4""#),
    ] {
        let taken: Vec<_> = misfits.split(' ').filter(|it| stored(kind, it).is_some()).collect();
        assert_eq!(taken, [""; 0], "{kind}");
    }
}

#[test]
fn seconds_in_a_float_of_either_width_are_a_time() {
    let kind = &schema::parse("x=Timestamp[ms]").unwrap()[0].kind;
    for seconds in [msgpack::Token::F32(1.5), msgpack::Token::F64(1.5)] {
        let mut stored = Vec::new();
        Converter::default().scalar(kind, seconds, &mut stored).unwrap();
        assert_eq!(stored, 1500_i64.to_le_bytes());
    }
}

#[test]
fn wrong_columns_are_refused() {
    for wrong in ["", "a", "a=Int7", "a=Utf8,a=Bool", "a=Decimal(2,3)", "a=Utf8;stat"] {
        assert!(schema::parse(wrong).is_err(), "{wrong}");
    }
}

/// The file has one row, and is from the C code that the plugin appends with.
#[test]
fn the_footer_of_pg_stroms_writer_is_read_and_continued() {
    let rig = Rig::new();
    fs::write(rig.path("a"), include_bytes!("pg-strom.arrow")).unwrap();
    let (mut footer, next) = footer::Footer::read(&File::open(rig.path("a")).unwrap()).unwrap();
    let columns = schema::parse("n=Int64,ts=Timestamp[sec],d=Decimal").unwrap();
    assert_eq!((schema::difference(&columns, &footer.schema), next), (None, 824));
    footer.add_statistics(|_| false, |_| Some([1, 2]));
    assert_eq!(footer.schema.field(0).metadata().get("max_values").unwrap(), "41,2");
}
