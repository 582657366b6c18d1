use std::io::Write;

use crate::event::Time;

/// Writes times as RFC 3339 strings in UTC, with nine digits. Neighbours share their second, so
/// it is formatted once.
#[derive(Default)]
pub struct TimeWriter {
    second: Option<i64>,
    text: Vec<u8>,
}

impl TimeWriter {
    /// A time that no calendar holds is written as its count of seconds.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, time: Time) {
        if self.second != Some(time.seconds()) {
            self.second = Some(time.seconds());
            self.text.clear();
            let _ = match time.timestamp() {
                Some(timestamp) => write!(self.text, "\"{}.", timestamp.strftime("%FT%T")),
                None => write!(self.text, "\"{}.", time.seconds()),
            };
        }
        out.extend_from_slice(&self.text);
        // The leading one keeps the zeros.
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(&digits.format(1_000_000_000 + time.nanos()).as_bytes()[1..10]);
        out.extend_from_slice(b"Z\"");
    }
}
