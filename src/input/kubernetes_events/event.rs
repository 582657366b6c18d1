//! One version of an event, and its record. Nothing in the record depends on who reads it or when.

use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use twox_hash::XxHash3_128;

use super::Quirks;
use crate::event::msgpack::MAX_DEPTH;
use crate::event::{RecordId, Time};

#[derive(Clone)]
pub struct Event {
    pub version: u64,
    /// `NAMESPACE/NAME`, which is the order of lists.
    pub key: String,
    pub uid: String,
    object: Value,
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let object = Within(MAX_DEPTH).deserialize(json)?;
        let text = |key| object["metadata"][key].as_str().unwrap_or_default();
        Ok(Self {
            version: parse_version(text("resourceVersion")).map_err(D::Error::custom)?,
            key: format!("{}/{}", text("namespace"), text("name")),
            uid: text("uid").to_owned(),
            object,
        })
    }
}

pub fn parse_version(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "a resourceVersion is not a number")
}

impl Event {
    /// That of the latest occurrence.
    pub fn time(&self, quirks: Option<Quirks>) -> Time {
        let at = |path| {
            let time: jiff::Timestamp = self.object.pointer(path)?.as_str()?.parse().ok()?;
            Some(Time::from_nanos(time.as_nanosecond().try_into().ok()?))
        };
        let latest = match quirks {
            Some(Quirks::FluentBit) => at("/lastTimestamp"),
            None => at("/lastTimestamp").max(at("/series/lastObservedTime")).or(at("/eventTime")),
        };
        let first = || at("/firstTimestamp").or(at("/metadata/creationTimestamp"));
        latest.or_else(first).unwrap_or(Time::EPOCH)
    }

    pub fn id(&self, tag: &str, time: Time) -> RecordId {
        let identity = format!("{} {} {tag}", self.uid, self.version);
        RecordId::of_frame(time, XxHash3_128::oneshot(identity.as_bytes()))
    }

    /// Appends a map.
    pub fn write(self, quirks: Option<Quirks>, out: &mut Vec<u8>) {
        let mut object = self.object;
        if let (None, Value::Object(fields)) = (quirks, &mut object) {
            // A watch has these two and a list has not.
            fields.shift_insert(0, "kind".to_owned(), "Event".into());
            fields.shift_insert(1, "apiVersion".to_owned(), "v1".into());
            if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                metadata.shift_remove("managedFields");
            }
        }
        crate::codec::json::to_msgpack(&object.to_string(), out).expect("just printed");
    }
}

/// Reads JSON, with null for whatever nests deeper than so many levels. An event's writer chooses
/// the depth of its `managedFields`, and one unreadable event would hold up all later ones.
#[derive(Clone, Copy)]
struct Within(usize);

impl<'de> DeserializeSeed<'de> for Within {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        match self.0 {
            0 => IgnoredAny::deserialize(json).map(|_| Value::Null),
            _ => json.deserialize_any(self),
        }
    }
}

macro_rules! scalars {
    ($($visit:ident($kind:ty))*) => {$(
        fn $visit<E: Error>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Within {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event")
    }

    scalars!(visit_bool(bool) visit_u64(u64) visit_i64(i64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(Self(self.0 - 1)).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = members.next_key()? {
            map.insert(key, members.next_value_seed(Self(self.0 - 1))?);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use kube::core::WatchEvent;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_time_is_that_of_the_latest_occurrence() {
        let at = |second| format!("1970-01-01T00:00:0{second}Z");
        let mut object = json!({
            "metadata": { "resourceVersion": "1", "creationTimestamp": at(1) },
            "firstTimestamp": at(2),
            "eventTime": at(3),
            "lastTimestamp": at(4),
            "series": { "lastObservedTime": at(5) },
        });
        for (key, own, fluent_bit) in [
            ("series", 5, 4),
            ("lastTimestamp", 4, 4),
            ("eventTime", 3, 2),
            ("firstTimestamp", 2, 2),
            ("none", 1, 1),
        ] {
            let event = Event::deserialize(&object).unwrap();
            assert_eq!(event.time(None).seconds(), own);
            assert_eq!(event.time(Some(Quirks::FluentBit)).seconds(), fluent_bit);
            object[key] = Value::Null;
        }
    }

    #[test]
    fn managed_fields_of_any_depth_give_a_record_within_the_limit() {
        let deep = r#"{"f:a":"#.repeat(5000) + "{}" + &"}".repeat(5000);
        let metadata = format!(r#"{{"resourceVersion":"7","managedFields":[{deep}]}}"#);
        let line = format!(r#"{{"type":"ADDED","object":{{"metadata":{metadata}}}}}"#);
        let Ok(WatchEvent::<Event>::Added(event)) = serde_json::from_str(&line) else { panic!() };
        let mut body = Vec::new();
        event.write(Some(Quirks::FluentBit), &mut body);
        assert!(crate::event::msgpack::check(&body).is_ok());
    }
}
