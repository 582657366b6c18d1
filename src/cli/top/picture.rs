//! A watch as lines of plain text. All that comes from records goes through [`in_columns`], which
//! escapes what a terminal would act on.

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::watch::{Course, Order, Rate, Trend, Watch};
use crate::cli::reading::in_columns;
use crate::metrics::StreamFigures;
use crate::output::Standing;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A rate within this factor of its average is steady.
const STEADY: f64 = 1.5;

pub fn draw(watch: &Watch, order: Order, most_streams: usize) -> Vec<String> {
    let (overview, buffer) = (&watch.latest, watch.latest.buffer);
    let mut lines = vec![format!(
        "buffer: {} of {} ({}%), {} dead letters",
        ByteSize(buffer.bytes),
        ByteSize(buffer.limit_bytes),
        buffer.bytes * 100 / buffer.limit_bytes.max(1),
        buffer.dead_letters,
    )];
    let outputs: Vec<_> = overview.outputs.iter().map(|it| output_row(it, watch)).collect();
    let totals = overview.volume.iter().map(|total| {
        stream_row(
            total,
            watch.total_rate(total),
            Value::Null,
            format!("all of {}", total.step),
            watch,
        )
    });
    let streams = watch.streams(order).into_iter().take(most_streams).map(|(stream, course)| {
        let step = (overview.volume.len() > 1).then(|| format!("step={}", stream.step));
        let labels = stream.labels.iter().map(|(name, value)| format!("{name}={value}"));
        let name = step.into_iter().chain(labels).collect::<Vec<_>>().join(" ");
        stream_row(stream, course.rates.last().copied(), json!(trend(course, order)), name, watch)
    });
    for rows in [outputs, totals.chain(streams).collect()] {
        lines.extend((!rows.is_empty()).then(String::new));
        lines.extend(in_columns(&rows));
    }
    if overview.volume.is_empty() {
        let hint = "No step counts streams. Add `- volume: {}` to a route, and reload.";
        lines.extend([String::new(), hint.to_owned()]);
    }
    lines
}

fn output_row(output: &Standing, watch: &Watch) -> Value {
    let state = format!("{:?}", output.state).to_lowercase();
    let error = output.last_error.as_ref();
    json!({
        "output": output.name,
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

fn trend(course: &Course, order: Order) -> Option<String> {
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
    let rates = course.rates.iter().map(|rate| rate.of(order));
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
