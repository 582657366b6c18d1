//! `logweir tap`: records go to standard output, and all else to standard error.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Place, Result};
use crate::codec::json::write_for_terminal;
use crate::route::{Point, TagPattern};
use crate::server::control::{self, Request};
use crate::server::{TapNews, TapRequest};
use crate::stage::condition::Condition;

/// Each with its test and whether that is negated. Those that begin with another come first.
const OPERATORS: [(&str, &str, bool); 8] = [
    ("!=", "equals", true),
    ("!~", "matches", true),
    (">=", "at_least", false),
    ("<=", "at_most", false),
    ("=", "equals", false),
    ("~", "matches", false),
    (">", "above", false),
    ("<", "below", false),
];
const REPORT_SKIPPED_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The tags to watch, such as 'app.**'
    #[arg(value_parser = |text: &str| TagPattern::new(text).map(|_| text.to_owned()))]
    pattern: String,
    /// Show records as they enter this step [default: as they arrive]
    #[arg(long, value_name = "STEP", conflicts_with = "after")]
    before: Option<String>,
    /// Show records as they leave this step
    #[arg(long, value_name = "STEP")]
    after: Option<String>,
    /// Only records whose field passes, such as level=error, 'log~timeout' or '$.http.status>=500';
    /// also !=, !~, <, <=, >, or a field alone, which must exist. May be repeated
    #[arg(long = "where", value_name = "TEST", value_parser = condition)]
    conditions: Vec<Value>,
    /// Exit after this many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroU64>,
}

/// The test as a step's `if` would have it.
fn condition(text: &str) -> std::result::Result<Value, String> {
    let mut in_brackets = false;
    let operator = text.char_indices().find_map(|(at, c)| {
        in_brackets = c == '[' || in_brackets && c != ']';
        let found = OPERATORS.iter().find(|(sign, ..)| text[at..].starts_with(sign));
        found.filter(|_| !in_brackets).map(|operator| (at, *operator))
    });
    let condition = match operator {
        None => json!({ "field": text, "exists": true }),
        Some((0, _)) => return Err("a field must come first, as in level=error".to_owned()),
        Some((at, (sign, test, is_negated))) => {
            let value = &text[at + sign.len()..];
            if sign == "=" && value.starts_with(['=', '~']) {
                return Err("write = for an equal value, or ~ for a regular expression".to_owned());
            }
            // Spaces around the sign come in pairs; otherwise they are part of the value.
            let field = text[..at].trim_end();
            let value = if field.len() < at { value.trim_start() } else { value };
            let value = if test == "equals" { json!([value]) } else { json!(value) };
            let condition = json!({ "field": field, test: value });
            if is_negated { json!({ "not": condition }) } else { condition }
        }
    };
    serde_json::from_value::<Condition>(condition.clone()).map_err(|error| error.to_string())?;
    Ok(condition)
}

pub fn run(arguments: Arguments, place: &Place) -> Result {
    let Arguments { pattern, before, after, conditions, count } = arguments;
    let point = before.map(Point::Before).or(after.map(Point::After)).unwrap_or(Point::Entrance);
    let request = Request::Tap(TapRequest { pattern, point, conditions });
    let mut printer = Printer {
        wanted: count.map_or(u64::MAX, NonZeroU64::get),
        skipped: 0,
        next_report: Instant::now(),
    };
    let ended = control::follow(&place.find_data_dir()?, &request, |news| {
        printer.print(serde_json::from_value(news)?)
    });
    printer.report_skipped()?;
    match ended? {
        Some(_) => Err("the server is stopping".into()),
        None => Ok(()),
    }
}

struct Printer {
    wanted: u64,
    /// Since the last report.
    skipped: u64,
    next_report: Instant,
}

impl Printer {
    fn print(&mut self, news: TapNews) -> io::Result<ControlFlow<()>> {
        match news {
            TapNews::Notice(text) => writeln!(io::stderr(), "{text}")?,
            TapNews::Round { records, skipped } => {
                self.skipped += skipped;
                let mut stdout = io::BufWriter::new(io::stdout().lock());
                for (line, left) in records.split_inclusive('\n').zip((0..self.wanted).rev()) {
                    write_for_terminal(&mut stdout, line.as_bytes())?;
                    self.wanted = left;
                }
                stdout.flush()?;
            }
        }
        if Instant::now() >= self.next_report {
            self.report_skipped()?;
        }
        Ok(if self.wanted == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn report_skipped(&mut self) -> io::Result<()> {
        let skipped = std::mem::take(&mut self.skipped);
        if skipped > 0 {
            writeln!(
                io::stderr(),
                "{skipped} records passed unseen, so that the tap does not slow them"
            )?;
            self.next_report = Instant::now() + REPORT_SKIPPED_EVERY;
        }
        Ok(())
    }
}
