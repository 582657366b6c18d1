//! Serves one `logweir tap`: empties its tray, and writes to the control socket.

use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Desk;
use super::control::Line;
use crate::codec::json::RecordWriter;
use crate::event::Batch;
use crate::net::Stream;
use crate::route::{Action, Catch, Point, RouteTable, TagPattern};
use crate::settings::no_such;
use crate::stage::condition::Conditions;

/// One tray is handled in this time at most, which bounds what a tap can cost.
const ROUND: Duration = Duration::from_millis(100);
/// A tap that has shown nothing for so long says why.
const PUZZLING_SILENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct TapRequest {
    pub pattern: String,
    pub point: Point,
    /// As in a step's `if`. All must hold.
    pub conditions: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TapNews {
    Notice(String),
    Round {
        /// JSON lines. They travel as text, so that every number stays as it is.
        records: String,
        /// Records of the pattern that passed while the tap had no room or time for them.
        skipped: u64,
    },
}

/// Ends when the client leaves or the server stops.
pub(super) async fn serve(request: TapRequest, desk: &Desk, stream: &mut Stream) -> io::Result<()> {
    let TapRequest { pattern: written, point, conditions } = request;
    let pattern = TagPattern::new(&written).map_err(io::Error::other)?;
    let filter = match conditions.is_empty() {
        true => Conditions::default(),
        false => serde_json::from_value(conditions.into())?,
    };
    let status = desk.status();
    find(&point, &status.table).map_err(io::Error::other)?;
    let tap = status.table.taps.open(point.clone(), pattern, filter).map_err(io::Error::other)?;
    let stopping = status.upkeep.stopping.clone();
    drop(status);

    let watching = || TapNews::Notice(format!("watching {written} {point}"));
    tell(stream, watching()).await?;
    let mut was_there = true;
    let (mut silent_since, mut all_unwanted) = (Some(Instant::now()), 0);
    while !stopping.is_cancelled() {
        // The client says nothing more, so this is its end.
        if tokio::time::timeout(ROUND, stream.read_u8()).await.is_ok() {
            break;
        }
        let Catch { batches, unseen, unwanted } = tap.take();
        silent_since.take_if(|_| !batches.is_empty() || unseen > 0);
        all_unwanted += unwanted;
        let records = tokio::task::spawn_blocking(move || lines(&batches)).await?;
        tell(stream, TapNews::Round { records, skipped: unseen }).await?;
        if silent_since.take_if(|since| since.elapsed() >= PUZZLING_SILENCE).is_some() && was_there
        {
            let why = match all_unwanted {
                0 => "no record there has had such a tag".to_owned(),
                count => format!("--where has refused all {count} records with such a tag"),
            };
            tell(stream, TapNews::Notice(format!("still watching; so far {why}"))).await?;
        }
        let found = find(&point, &desk.status().table);
        if std::mem::replace(&mut was_there, found.is_ok()) != found.is_ok() {
            let gone = |cause| TapNews::Notice(format!("waiting: since a reload, {cause}"));
            tell(stream, found.map_or_else(gone, |()| watching())).await?;
        }
    }
    Ok(())
}

async fn tell(stream: &mut Stream, news: TapNews) -> io::Result<()> {
    stream.write_all(Line::Progress(json!(news)).encode().as_bytes()).await
}

fn find(point: &Point, table: &RouteTable) -> Result<(), String> {
    let (Point::Before(name) | Point::After(name)) = point else { return Ok(()) };
    let steps = || table.routes.iter().flat_map(|route| &route.steps);
    match (steps().find(|step| step.name == *name).map(|step| &step.action), point) {
        (Some(Action::Drop), Point::After(_)) => {
            Err(format!("nothing comes out of {name}, which drops; use --before"))
        }
        (Some(_), _) => Ok(()),
        (None, _) => {
            let names: Vec<_> = steps().map(|step| &step.name).collect();
            Err(no_such("step", name, &names))
        }
    }
}

fn lines(batches: &[Batch]) -> String {
    let (mut writer, mut lines) = (RecordWriter::default(), Vec::new());
    for record in batches.iter().flat_map(Batch::records) {
        lines.push(b'{');
        writer.finish_line(&mut lines, record);
    }
    String::from_utf8_lossy(&lines).into_owned()
}
