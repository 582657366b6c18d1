//! Fits lines and tables into a terminal.

use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::cli::printing::in_columns;

/// The room for a picture.
#[derive(Clone, Copy, PartialEq)]
pub struct Screen {
    pub lines: usize,
    pub columns: usize,
}

impl Screen {
    pub const ENDLESS: Self = Self { lines: usize::MAX, columns: usize::MAX };

    /// Without the last line and column, where writing would scroll or be erased.
    pub fn measure() -> Self {
        // A terminal that nobody has given a size, as in some containers, tells zeros.
        let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok();
        let size = size.filter(|size| size.ws_row > 0 && size.ws_col > 0);
        let (lines, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
        Self { lines: usize::from(lines - 1), columns: usize::from(columns - 1) }
    }

    /// Leaves out `spare` columns until the last one is whole or has two fifths of the width.
    pub fn table(self, mut rows: Vec<Value>, spare: &[&str]) -> Vec<String> {
        let mut lines = in_columns(&rows);
        for column in spare {
            let last = rows.first().and_then(|row| row.as_object()?.keys().next_back());
            let start = last.map_or(0, |heading| lines[0].len() - heading.len());
            if start <= self.columns / 5 * 3 || lines.iter().all(|it| it.width() <= self.columns) {
                break;
            }
            for row in rows.iter_mut().filter_map(Value::as_object_mut) {
                row.shift_remove(*column);
            }
            lines = in_columns(&rows);
        }
        lines
    }

    pub fn clip(self, lines: Vec<String>) -> Vec<String> {
        lines.iter().take(self.lines).map(|line| cut(line, self.columns)).collect()
    }
}

pub fn cut(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or_default();
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
