use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::*;

fn table(metrics: &Metrics, label: &str, max_series: usize) -> Arc<StreamTable> {
    let names = vec![LabelName::try_from(label.to_owned()).unwrap()];
    metrics.streams(StreamTable::new("v", names, Limits::new(NonZeroUsize::new(max_series), None)))
}

fn shares(table: &StreamTable, value: &str, records: u64) -> Shares {
    let (mut values, mut mark, mut shares) = (LabelValues::default(), vec![], Shares::default());
    values.push(value);
    table.write_mark(&values, &mut mark);
    shares.add(&mark, Volume { records, bytes: records * 10 });
    shares
}

#[track_caller]
fn assert_has(metrics: &Metrics, line: &str) {
    let text = metrics.render(Reader::Other);
    assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
}

#[test]
fn counting_goes_on_while_a_scrape_has_the_table() {
    let metrics = Metrics::default();
    let table = table(&metrics, "a", 10);
    let scrape = table.ledger();
    table.count_seen(&shares(&table, "x", 3));
    metrics.count_streams(Fate::Delivered, &shares(&table, "x", 2));
    drop(scrape);
    assert_has(&metrics, r#"logweir_stream_records_total{a="x",step="v"} 3"#);
    assert_has(&metrics, r#"logweir_stream_delivered_bytes_total{a="x",step="v"} 20"#);
}

#[test]
fn marks_of_the_first_version_count_and_those_of_other_labels_overflow() {
    let metrics = Metrics::default();
    let mut old = shares(&table(&Metrics::default(), "other", 10), "x", 5);
    old.add(b"\xa1v\xc4\x02x\xff", Volume::of_record(1));
    old.add(b"\xa1v\xc4\x04x\xffy\xff", Volume::of_record(1));
    old.add(b"\xa4gone\xc4\x02x\xff", Volume::of_record(1));
    table(&metrics, "a", 10);
    metrics.count_streams(Fate::Delivered, &old);
    assert_has(&metrics, r#"logweir_stream_delivered_records_total{a="x",step="v"} 1"#);
    assert_has(&metrics, r#"logweir_stream_delivered_records_total{overflow="true",step="v"} 6"#);
    assert_has(&metrics, r#"logweir_volume_delivered_records_total{step="v"} 7"#);
}

#[test]
fn a_label_named_reason_gives_way_to_that_of_a_drop() {
    let metrics = Metrics::default();
    metrics.count_streams(Fate::Dropped("full"), &shares(&table(&metrics, "reason", 1), "x", 1));
    let labels = r#"exported_reason="x",step="v",reason="full""#;
    assert_has(&metrics, &format!("logweir_stream_dropped_records_total{{{labels}}} 1"));
}

#[test]
fn a_stream_that_trickles_among_countless_others_gets_a_series() {
    let metrics = Metrics::default();
    let table = table(&metrics, "a", 50);
    for n in 0..20_000 {
        table.count_seen(&shares(&table, &n.to_string(), 1));
        if n > 5000 && n % 100 == 0 {
            table.count_seen(&shares(&table, "steady", 1));
        }
    }
    let streams = metrics.loudest_streams(100);
    let names: Vec<_> = streams.iter().map(|stream| &*stream.labels[0].1).collect();
    assert_eq!((names.len(), &names[..2]), (51, &["true", "steady"][..]));
    assert_eq!(streams.iter().map(|stream| stream.received.records).sum::<u64>(), 20_148);
}

#[test]
fn a_stream_that_was_loud_long_ago_gives_way() {
    let start = Instant::now();
    let mut ledger = Ledger::new(Limits::new(NonZeroUsize::new(1), None), start);
    let mut send = |stream: &[u8], records, minutes: u64| {
        let now = start + Duration::from_secs(60 * minutes);
        ledger.enter(Some(stream), Event::Seen(0.0), Volume { records, bytes: 0 }, now);
        ledger.snapshot(now).0.into_iter().find_map(|(key, _)| key).unwrap().to_vec()
    };
    send(b"old", 1_000_000, 0);
    assert_eq!(send(b"new", 1000, 1), b"old");
    assert_eq!(send(b"new", 1000, 10), b"new");
}

#[test]
fn sums_and_increases_are_exact_while_streams_displace_each_other() {
    let metrics = Metrics::default();
    let table = table(&metrics, "a", 3);
    let names = ["records", "delivered_records", "dropped_records", "dead_letter_records"];
    let (mut before, mut increases, mut sent) = (HashMap::<String, u64>::new(), [0; 4], 0);
    metrics.render(Reader::Prometheus);
    for round in 0..14 {
        // Each is louder than all before it. Some come back, and some last for less than a scrape.
        for step in (0..round % 5).filter(|_| round < 12) {
            let records = 2 * sent + 100;
            let shares = shares(&table, &((round * 3 + step) % 7).to_string(), records);
            table.count_seen(&shares);
            for fate in [Fate::Delivered, Fate::Dropped("quota"), Fate::DeadLetter] {
                metrics.count_streams(fate, &shares);
            }
            sent += records;
        }
        let text = metrics.render(Reader::Prometheus);
        let samples = text.lines().filter_map(|line| line.rsplit_once(' '));
        let now: HashMap<_, u64> =
            samples.filter_map(|(key, it)| Some((key.to_owned(), it.parse().ok()?))).collect();
        for (name, increase) in names.iter().zip(&mut increases) {
            let prefix = format!("logweir_stream_{name}_total{{");
            let own: Vec<_> = now.iter().filter(|(key, _)| key.starts_with(&prefix)).collect();
            assert_eq!(own.iter().map(|(_, value)| *value).sum::<u64>(), sent, "{text}");
            assert!(own.len() <= 5, "{text}");
            for (key, &value) in own {
                *increase +=
                    before.get(key).map_or(0, |it| value.checked_sub(*it).unwrap_or(value));
            }
        }
        before = now;
    }
    assert_eq!(increases, [sent; 4]);
}

#[test]
fn a_prometheus_that_comes_late_sees_no_burst() {
    let metrics = Metrics::default();
    let table = table(&metrics, "a", 3);
    table.count_seen(&shares(&table, "old", 7));
    assert!(metrics.render(Reader::Prometheus).contains(r#"_records_total{a="old",step="v"} 7"#));
    table.count_seen(&shares(&table, "new", 5));
    assert_has(&metrics, r#"logweir_stream_records_total{a="new",step="v"} 5"#);
    assert!(metrics.render(Reader::Prometheus).contains(r#"_records_total{a="new",step="v"} 0"#));
}
