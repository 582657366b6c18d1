//! Serves one `logweir tap`: empties its tray, filters, and writes to the control socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Desk;
use super::control::Line;
use crate::codec::json::RecordWriter;
use crate::event::Batch;
use crate::net::Stream;
use crate::route::{Action, Point, RouteTable, TagPattern};
use crate::settings::suggestion;
use crate::stage::condition::Conditions;

/// One tray is handled in this time at most, which bounds what a tap can cost.
const ROUND: Duration = Duration::from_millis(100);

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
        /// Records of the pattern that passed while the tray was full.
        skipped: u64,
    },
}

/// Ends when the client leaves or the server stops.
pub(super) async fn serve(request: TapRequest, desk: &Desk, stream: &mut Stream) -> io::Result<()> {
    let TapRequest { pattern: written, point, conditions } = request;
    let pattern = TagPattern::new(&written).map_err(io::Error::other)?;
    let filter = Arc::new(match conditions.is_empty() {
        true => Conditions::default(),
        false => serde_json::from_value(conditions.into())?,
    });
    let status = desk.status();
    find(&point, &status.table).map_err(io::Error::other)?;
    let tap = status.table.taps.open(point.clone(), pattern).map_err(io::Error::other)?;
    let stopping = status.upkeep.stopping.clone();
    drop(status);

    let watching = || TapNews::Notice(format!("watching {written} {point}"));
    tell(stream, watching()).await?;
    let mut was_there = true;
    while !stopping.is_cancelled() {
        // The client says nothing more, so this is its end.
        if tokio::time::timeout(ROUND, stream.read_u8()).await.is_ok() {
            break;
        }
        let (batches, skipped) = tap.take();
        let filter = filter.clone();
        let records = tokio::task::spawn_blocking(move || lines(&batches, &filter)).await?;
        tell(stream, TapNews::Round { records, skipped }).await?;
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
            Err(format!("there is no step {name:?}; {}", suggestion(name, &names)))
        }
    }
}

fn lines(batches: &[Batch], filter: &Conditions) -> String {
    let (mut writer, mut lines) = (RecordWriter::default(), Vec::new());
    for batch in batches {
        let mut judge = filter.all();
        for record in batch.records().filter(|&record| judge.holds(record) == Ok(true)) {
            lines.push(b'{');
            writer.finish_line(&mut lines, record);
        }
    }
    String::from_utf8_lossy(&lines).into_owned()
}
