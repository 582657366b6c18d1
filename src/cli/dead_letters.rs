use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::Result;
use crate::buffer::fs::Disk;
use crate::buffer::read_dead_letters;
use crate::codec::json::{self, Encoder, TimeWriter};

pub fn show(data_dir: &Path) -> Result {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let (mut encoder, mut times, mut line) =
        (Encoder::default(), TimeWriter::default(), Vec::new());
    let shown = read_dead_letters(Arc::new(Disk), data_dir, |letter, batch| {
        let mut why = serde_json::to_vec(letter)?;
        // The record's members go into the same object.
        why.pop();
        for record in batch.records() {
            line.clone_from(&why);
            line.extend_from_slice(br#","id":"#);
            json::write_string(&mut line, &record.entry.id.text());
            line.extend_from_slice(br#","tag":"#);
            json::write_string(&mut line, batch.tag.as_bytes());
            for (key, time) in [("time", record.entry.time), ("received", record.received())] {
                write!(line, r#","{key}":"#)?;
                times.write(&mut line, time);
            }
            for (key, map) in [
                ("group", record.group()),
                ("metadata", record.metadata()),
                ("record", Some(record.body())),
            ] {
                if let Some(map) = map {
                    write!(line, r#","{key}":"#)?;
                    encoder.value(&mut line, map);
                }
            }
            line.extend_from_slice(b"}\n");
            json::write_for_terminal(&mut stdout, &line)?;
        }
        Ok(())
    });
    match shown.and_then(|damaged| stdout.flush().map(|()| damaged)) {
        Ok(0) => Ok(()),
        Ok(damaged) => {
            Err(format!("{damaged} dead letters are in damaged frames, and are not shown").into())
        }
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => {
            Err(format!("cannot read the dead letters in {}: {error}", data_dir.display()).into())
        }
    }
}
