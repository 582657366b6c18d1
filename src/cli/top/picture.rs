//! A watch as lines of plain text. All that comes from records goes through [`Screen::table`],
//! which escapes what a terminal would act on.

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::screen::{Screen, cut};
use super::watch::{Course, Order, Rate, Trend, Watch, ails};
use crate::metrics::StreamFigures;
use crate::output::Standing;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A rate within this factor of its average is steady.
const STEADY: f64 = 1.5;
/// The columns that a narrow terminal does without, in this order.
const SPARE_OF_OUTPUTS: &[&str] = &["in/s", "queued", "out/s"];
const SPARE_OF_STREAMS: &[&str] = &["records", "idle", "dead", "dropped", "trend"];
const COLUMNS_PER_BAR: usize = 12;
const NO_VOLUME_STEP: [&str; 2] = [
    "No step counts streams. Add `- volume: {}` to a route.",
    "Other tools' files take a `logweir` filter with `step volume: {}`.",
];
/// For each of two tables, an empty line and the headings.
const FRAME_LINES: usize = 4;

pub fn draw(watch: &Watch, order: Order, most_streams: usize, screen: Screen) -> Vec<String> {
    let mut lines = heading(watch);
    let hint = if watch.latest.volume.is_empty() { &NO_VOLUME_STEP[..] } else { &[] };
    let room = screen.lines.saturating_sub(lines.len() + FRAME_LINES + hint.len());
    let (steps, outputs) = (watch.latest.volume.len(), watch.outputs());
    let streams = watch.latest.streams.len().min(most_streams);
    // Outputs get a third of the lines, and those that streams leave. So do totals of the rest.
    let share = |wanted: usize, rivals: usize, room: usize| {
        wanted.min(room.saturating_sub(rivals).max(room / 3).max(1))
    };
    let output_lines = share(outputs.len(), steps + streams, room);
    let room = room.saturating_sub(output_lines);
    let steps = share(steps, streams, room);
    let streams = streams.min(room.saturating_sub(steps));

    lines.push(String::new());
    lines.extend(output_table(watch, &outputs, output_lines, screen));
    lines.push(String::new());
    lines.extend(hint.iter().map(|&line| line.to_owned()));
    lines.extend(stream_table(watch, order, (steps, streams), screen));
    screen.clip(lines)
}

fn heading(watch: &Watch) -> Vec<String> {
    let buffer = watch.latest.buffer;
    let lost = watch.lost.iter().map(|why| format!("OUT OF DATE, trying again: {why}"));
    let refused = "the last reload was refused; `logweir reload` gives the cause";
    let refused = watch.latest.is_reload_refused.then(|| refused.to_owned());
    let fill = format!(
        "buffer: {} of {} ({}%), {} dead letters",
        ByteSize(buffer.bytes),
        ByteSize(buffer.limit_bytes),
        buffer.bytes * 100 / buffer.limit_bytes.max(1),
        buffer.dead_letters,
    );
    lost.chain(refused).chain([fill]).collect()
}

fn output_table(watch: &Watch, outputs: &[&Standing], room: usize, screen: Screen) -> Vec<String> {
    let count = if outputs.len() > room { (room - 1).max(1) } else { outputs.len() };
    let (shown, rest) = outputs.split_at(count);
    let rows = shown.iter().map(|output| output_row(output, watch, screen));
    let mut lines = screen.table(rows.collect(), SPARE_OF_OUTPUTS);
    if !rest.is_empty() && count < room {
        lines.push(match rest.iter().filter(|output| ails(output)).count() {
            0 => format!("and {} more, all ok", rest.len()),
            ailing => format!("and {} more, {ailing} of them not ok", rest.len()),
        });
    }
    lines
}

fn stream_table(
    watch: &Watch,
    order: Order,
    (steps, streams): (usize, usize),
    screen: Screen,
) -> Vec<String> {
    let mut totals: Vec<_> = watch.latest.volume.iter().collect();
    totals.sort_by_key(|total| std::cmp::Reverse(total.received.bytes));
    let totals = totals.into_iter().take(steps).map(|total| {
        let name = format!("all of {}", total.step);
        stream_row(total, watch.total_rate(total), Value::Null, name, watch)
    });
    let streams = watch.streams(order).into_iter().take(streams).map(|(stream, course)| {
        let step = (watch.latest.volume.len() > 1).then(|| format!("step={}", stream.step));
        let labels = stream.labels.iter().map(|(name, value)| format!("{name}={value}"));
        // The step is what a cut can best spare.
        let name = labels.chain(step).collect::<Vec<_>>().join(" ");
        let trend = trend(course, order, screen.columns / COLUMNS_PER_BAR);
        stream_row(stream, course.rates.last().copied(), json!(trend), name, watch)
    });
    screen.table(totals.chain(streams).collect(), SPARE_OF_STREAMS)
}

fn output_row(output: &Standing, watch: &Watch, screen: Screen) -> Value {
    let state = format!("{:?}", output.state).to_lowercase();
    let error = output.last_error.as_ref();
    json!({
        "output": cut(&output.name, screen.columns / 3),
        "state": if output.is_full { format!("{state}, full") } else { state },
        "in/s": watch.output_rate(output, |it| it.received_records).map(rounded),
        "out/s": watch.output_rate(output, |it| it.delivered_records).map(rounded),
        "queued": output.queued_records,
        "lag": span(output.lag_seconds),
        "last error": error.map(|it| format!("{}, {} ago", it.kind, span(watch.latest.time - it.time))),
    })
}

fn stream_row(
    stream: &StreamFigures,
    rate: Option<Rate>,
    trend: Value,
    name: String,
    watch: &Watch,
) -> Value {
    json!({
        "records/s": rate.map(|rate| rounded(rate.records)),
        "bytes/s": rate.map(|rate| ByteSize(rate.bytes as u64).to_string()),
        "trend": trend,
        "records": stream.received.records,
        "dropped": stream.dropped.records,
        "dead": stream.dead_letters.records,
        "idle": stream.last_seen.map(|seen| span(watch.latest.time - seen)),
        "stream": name,
    })
}

fn trend(course: &Course, order: Order, most_bars: usize) -> Option<String> {
    let word = match course.trend(order)? {
        Trend::New => "new".to_owned(),
        Trend::Silent => "silent".to_owned(),
        Trend::Times(times) if times > STEADY => format!("up {times:.1}x"),
        Trend::Times(times) if times < 1.0 / STEADY => format!("down {:.1}x", 1.0 / times),
        Trend::Times(_) => "steady".to_owned(),
    };
    if course.rates.len() == 1 {
        return Some(word);
    }
    let rates = course.rates[course.rates.len().saturating_sub(most_bars)..]
        .iter()
        .map(|rate| rate.of(order));
    let highest = rates.clone().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |rate: f64| BARS[(rate / highest * (BARS.len() - 1) as f64).round() as usize];
    Some(format!("{} {word}", rates.map(bar).collect::<String>()))
}

fn rounded(rate: f64) -> Value {
    if rate < 10.0 { json!((rate * 10.0).round() / 10.0) } else { json!(rate.round() as u64) }
}

fn span(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::*;
    use crate::server::Overview;

    fn crowded() -> Watch {
        let output = |n: usize| {
            let state = if n == 299 { "failing" } else { "ok" };
            let output = json!({
                "name": format!("out{n}"), "state": state, "is_full": false, "lag_seconds": 0,
                "received_records": 0, "delivered_records": 0, "queued_records": 0, "queued_bytes": 0,
            });
            serde_json::from_value(output).unwrap()
        };
        let stream = |n: usize| StreamFigures {
            labels: vec![("tag".to_owned(), format!("app{n}.{}", "語".repeat(100)))],
            ..StreamFigures::default()
        };
        Watch::new(Overview {
            outputs: (0..300).map(output).collect(),
            volume: vec![StreamFigures::default(); 50],
            streams: (0..200).map(stream).collect(),
            ..Overview::default()
        })
    }

    #[test]
    fn a_picture_fits_its_screen_and_keeps_what_matters_most() {
        let watch = crowded();
        for (lines, columns) in [(0, 1), (3, 10), (8, 50), (23, 79), (60, 200)] {
            let picture = draw(&watch, Order::Bytes, 1000, Screen { lines, columns });
            let text = picture.join("\n");
            assert_eq!(picture.len(), lines, "{text}");
            assert!(picture.iter().all(|line| line.width() <= columns), "{text}");
            assert_eq!(text.contains("out299  failing") && text.contains("tag=app0."), lines >= 8);
            assert_eq!(text.contains(" more, all ok"), lines >= 23, "{text}");
        }
        let whole = draw(&watch, Order::Bytes, 15, Screen::ENDLESS);
        assert_eq!(whole.len(), 1 + FRAME_LINES + 300 + 50 + 15);
        assert!(!whole.concat().contains('…'));
    }
}
