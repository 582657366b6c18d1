use super::*;
use crate::event::msgpack::write;
use crate::metrics::Metrics;
use crate::stage::Emitted;
use crate::testing::{batch, batch_of, bodies};

const ARRIVAL: Time = Time::from_seconds(1_800_000_000);

fn run(settings: &str, mut batch: Batch) -> Emitted {
    batch.entries.iter_mut().for_each(|entry| entry.received = ARRIVAL.as_nanos());
    let settings = crate::config::node_of(&format!("{{ field: log, {settings} }}")).unwrap();
    let context = StageContext { name: "test", metrics: &Metrics::default() };
    let mut out = Emitter::new(&batch, 0, false, false);
    build(settings.parse().unwrap(), &context).unwrap().process(&batch, &mut out);
    out.finish().unwrap()
}

fn lines(lines: &[&[u8]]) -> Batch {
    let body = |line: &&[u8]| {
        let mut body = vec![0x81];
        write::str(&mut body, "log");
        write::str(&mut body, line);
        body
    };
    batch_of("a", &lines.iter().map(body).collect::<Vec<_>>())
}

const TIMED: &str = "parsers: { format: logfmt, time: { format: unix } }";

#[test]
fn a_line_without_a_time_gets_that_of_its_record_or_its_arrival() {
    let input = lines(&[b"time=7", b"a=1"]);
    let (own, read) = (input.entries[0].time, Time::from_seconds(7));
    for (source, expected) in
        [("line", [read, own]), ("line_or_arrival", [read, ARRIVAL]), ("record", [own, own])]
    {
        let parsed = run(&format!("{TIMED}, time: {source}"), input.clone()).next.unwrap();
        assert_eq!(parsed.entries.iter().map(|entry| entry.time).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn what_is_not_parsed_is_counted_wherever_it_goes() {
    let input = || lines(&[b"a=1", b"words", b"time=soon"]);
    let dropping = run(&format!("{TIMED}, unmatched: drop, bad_time: fail"), input());
    assert_eq!(bodies(&dropping.next.unwrap()), [r#"{"a":"1"}"#]);
    assert_eq!(dropping.dropped, [("unmatched", 1)]);
    assert_eq!(dropping.failed.iter().map(|(_, it)| it.reason).collect::<Vec<_>>(), ["bad_time"]);

    let copying = run(&format!("{TIMED}, bad_time: unmatched, unmatched_route: other"), input());
    let (next, copies) = (copying.next.unwrap(), &copying.retagged[0].1);
    assert_eq!((copying.created, bodies(copies)), (2, bodies(&next)[1..].to_vec()));
    assert!(copies.entries.iter().all(|copy| next.entries.iter().all(|it| it.id != copy.id)));
}

#[test]
fn an_update_keeps_the_place_of_each_key_however_many_there_are() {
    for count in [0, 40] {
        let others: String = (0..count).map(|number| format!(" k{number}=v")).collect();
        let record = format!(r#"{{"a":0,"log":"b=1 c=2 a=3{others} a=4","b":0}}"#);
        let parsed = run("parsers: logfmt, on_clash: update", batch("a", &[&record])).next.unwrap();
        assert!(bodies(&parsed)[0].starts_with(r#"{"a":"4","b":"1","c":"2""#));
    }
}

#[test]
fn invalid_bytes_get_the_chosen_replacement() {
    let parsed = run("parsers: { whole: m }, replace_invalid: '?'", lines(&[b"a\xffb\xe2\x82"]));
    assert_eq!(bodies(&parsed.next.unwrap()), [r#"{"m":"a?b?"}"#]);
}
