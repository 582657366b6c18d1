use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::event::msgpack::write::{self, Open};

/// Appends the JSON value in `text` as MessagePack, with its keys in order. It may nest 127
/// levels deep, which is more than a record may. After an error, `out` is as it was.
pub fn to_msgpack(text: &str, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let start = out.len();
    let mut transcode = |text: &str| {
        let mut json = serde_json::Deserializer::from_str(text);
        Transcoder(out)
            .deserialize(&mut json)
            .and_then(|()| json.end())
            .inspect_err(|_| out.truncate(start))
    };
    transcode(text).or_else(|error| match without_lone_surrogates(text) {
        Cow::Owned(mended) => transcode(&mended),
        Cow::Borrowed(_) => Err(error),
    })
}

/// JavaScript writes half a surrogate pair when it cuts a string inside an emoji. That is valid
/// JSON but no character, and becomes U+FFFD.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\\\\|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|(\\u(?i:d[89a-f][0-9a-f]{2}))")
            .expect("a constant")
    });
    ESCAPES.replace_all(text, |escape: &Captures<'_>| {
        escape.get(1).map_or(&escape[0], |_| r"\ufffd").to_owned()
    })
}

struct Transcoder<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for Transcoder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($kind:ty) => $write:path;)*) => {$(
        fn $visit<E: de::Error>(self, value: $kind) -> Result<(), E> {
            $write(self.0, value);
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Transcoder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    scalars! {
        visit_bool(bool) => write::bool;
        visit_u64(u64) => write::uint;
        visit_i64(i64) => write::int;
        visit_f64(f64) => write::float;
        visit_str(&str) => write::str;
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        write::nil(self.0);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut array = Open::begin(self.0);
        while items.next_element_seed(Transcoder(self.0))?.is_some() {
            array.len += 1;
        }
        array.end_array(self.0);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut map = Open::begin(self.0);
        while members.next_key_seed(Transcoder(self.0))?.is_some() {
            members.next_value_seed(Transcoder(self.0))?;
            map.len += 1;
        }
        map.end_map(self.0);
        Ok(())
    }
}
