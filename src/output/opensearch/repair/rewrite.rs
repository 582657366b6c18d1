//! The line that is sent in place of a document that was refused.

use super::REPAIR_FIELD;
use super::culprit::{self, Culprit, Form};
use crate::codec::json::{self, Encoder, TimeWriter};
use crate::event::msgpack::Value;
use crate::event::{Time, lossy};
use crate::output::opensearch::action::unpack;

/// The document with its culprits moved, and the first one's name. `None` if it has none.
pub fn without(original: &[u8], culprits: &[Culprit], time_key: &str) -> Option<(Vec<u8>, String)> {
    let document = unpack(original);
    let document = Value::trusted(&document);
    let parts = culprit::split(document, culprits);
    let blamed = parts.first?.name().to_owned();
    // A repair field that the record brings must not be overwritten.
    let with_own;
    let parts = if document.get(REPAIR_FIELD.as_bytes()).is_some() {
        with_own = [culprits, &[Culprit::Field(REPAIR_FIELD.to_owned(), Form::Any)]].concat();
        culprit::split(document, &with_own)
    } else {
        parts
    };
    let mut moved = Vec::new();
    Encoder::default().value(&mut moved, Value::trusted(&parts.moved));
    Some((
        compose(document, Value::trusted(&parts.kept).members(), REPAIR_FIELD, &moved, time_key),
        blamed,
    ))
}

/// The whole document as text in `field`, and its time if that is a valid one.
pub fn as_text(original: &[u8], field: &str, time_key: &str) -> Vec<u8> {
    let document = unpack(original);
    let is_time = |(key, value): &(Value<'_>, Value<'_>)| {
        key.is_key(time_key.as_bytes())
            && value.token().bytes().is_some_and(|text| {
                text.contains(&b'T') && lossy(text).parse::<jiff::Timestamp>().is_ok()
            })
    };
    compose(
        Value::trusted(&document),
        Value::trusted(&document).members().filter(is_time),
        field,
        original.trim_ascii_end(),
        time_key,
    )
}

/// A document whose own time was moved gets the present one, since data streams and searches need one.
fn compose<'v>(
    original: Value<'_>,
    kept: impl Iterator<Item = (Value<'v>, Value<'v>)>,
    field: &str,
    text: &[u8],
    time_key: &str,
) -> Vec<u8> {
    let (mut encoder, mut line) = (Encoder::default(), Vec::new());
    let document = encoder.begin();
    for (key, value) in kept {
        encoder.next_key(&mut line, &mut key.reader());
        encoder.value(&mut line, value);
    }
    if original.get(time_key.as_bytes()).is_some()
        && encoder.key_if_absent(&mut line, &document, time_key.as_bytes())
    {
        TimeWriter::default().write(&mut line, Time::now());
    }
    encoder.key(&mut line, field.as_bytes());
    json::write_string(&mut line, text);
    encoder.end(&mut line, document);
    line.push(b'\n');
    line
}
