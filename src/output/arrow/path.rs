//! The name of the file that a flush goes to.

use std::path::PathBuf;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::event::Zone;
use crate::settings::{Result, Spanned};

pub struct PathPattern {
    /// What a relative path starts from. A `%` in it means nothing.
    base: PathBuf,
    /// For `strftime`, once `%q` is filled in.
    format: String,
    zone: TimeZone,
}

impl PathPattern {
    pub fn new(written: &Spanned<String>, zone: Zone) -> Result<Self> {
        let (text, span) = (&written.value, &written.span);
        if text.is_empty() || text.ends_with('/') || text.contains('\0') {
            return Err(span.error("`path` must name a file"));
        }
        let is_known = |rest: &str| rest.starts_with(['Y', 'y', 'm', 'd', 'H', 'M', 'S', 'p', 'q']);
        if text.contains("${") || !text.split('%').skip(1).all(is_known) {
            return Err(span.error("this `path` takes only %Y %y %m %d %H %M %S %p and %q"));
        }
        let base = std::path::absolute(span.folder().join(".")).map_err(|it| span.error(it))?;
        let format = text.replace("%p", &std::process::id().to_string());
        Ok(Self { base, format, zone: zone.rules() })
    }

    pub fn at(&self, now: Timestamp, number: u64) -> PathBuf {
        let format = self.format.replace("%q", &number.to_string());
        self.base.join(now.to_zoned_datetime(self.zone.clone()).strftime(&format).to_string())
    }

    /// The first value of `%q`, from `number` on, that names no file yet.
    pub fn free_number(&self, now: Timestamp, mut number: u64) -> u64 {
        while self.format.contains("%q") && self.at(now, number).exists() {
            number += 1;
        }
        number
    }
}
