//! What commands write to standard output.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::Result;
use crate::codec::json;

/// A line about a command's outcome. A reader that has left changes neither the work that is still
/// to do nor the exit code.
pub fn say(line: impl Display) -> Result {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints objects with equal keys, as JSON lines or in columns.
pub fn print_rows(rows: &[Value], as_json: bool) -> Result {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let lines =
        if as_json { rows.iter().map(Value::to_string).collect() } else { in_columns(rows) };
    for line in lines {
        json::write_for_terminal(&mut stdout, format!("{line}\n").as_bytes())?;
    }
    Ok(stdout.flush()?)
}

pub fn in_columns(rows: &[Value]) -> Vec<String> {
    let Some(first) = rows.first().and_then(Value::as_object) else { return Vec::new() };
    let text = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        // Tags come from senders.
        Value::String(text) => text.escape_debug().to_string(),
        other => other.to_string(),
    };
    let mut lines = vec![String::new(); rows.len() + 1];
    for key in first.keys() {
        let is_numeric = rows.iter().any(|row| row[key].is_number());
        let cells: Vec<_> =
            std::iter::once(key.clone()).chain(rows.iter().map(|row| text(&row[key]))).collect();
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.width());
            line.extend(if is_numeric { [&padding, &cell, "  "] } else { [&cell, &padding, "  "] });
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}
