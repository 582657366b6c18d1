use super::{Encoder, TimeWriter, write_string};
use crate::event::Record;

/// Writes records as the commands show them: whole, and not as an output's document.
#[derive(Default)]
pub struct RecordWriter {
    encoder: Encoder,
    times: TimeWriter,
}

impl RecordWriter {
    /// Appends the record's members to an open object, and ends the object and the line.
    pub fn finish_line(&mut self, line: &mut Vec<u8>, record: Record<'_>) {
        line.extend_from_slice(br#""id":"#);
        write_string(line, &record.entry.id.text());
        next_key(line, "tag");
        write_string(line, record.tag().as_bytes());
        for (key, time) in [("time", record.entry.time), ("received", record.received())] {
            next_key(line, key);
            self.times.write(line, time);
        }
        let maps = [
            ("group", record.group()),
            ("metadata", record.metadata()),
            ("record", Some(record.body())),
        ];
        for (key, map) in maps {
            if let Some(map) = map {
                next_key(line, key);
                self.encoder.value(line, map);
            }
        }
        line.extend_from_slice(b"}\n");
    }
}

fn next_key(line: &mut Vec<u8>, key: &str) {
    line.push(b',');
    write_string(line, key.as_bytes());
    line.push(b':');
}
