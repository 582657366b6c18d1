//! MessagePack to JSON, and back.

use super::records::{batch, documents, packed, parse_strictly};
use super::{Check, texts};
use crate::codec::json::{self, Encoder};
use crate::event::Tag;
use crate::event::msgpack::{self, MAX_DEPTH, Scan, Token, Value};

pub const MESSAGE_PACK: Check =
    Check { name: "msgpack", run: message_pack, seeds: message_pack_seeds };
pub const JSON: Check = Check { name: "json", run: json, seeds: || texts(JSON_SEEDS) };

const JSON_SEEDS: &[&str] = &[
    r#"{"log":"é \"\\\n\u0001\u007f","k":{"a":[1,-2,3.0,1e300,null,true]},"k":{},"tag":[]}"#,
    r#"[18446744073709551615,-9223372036854775808,"\ud83d\ude00 \ud83d \\ud83d",0.1]"#,
    r#"{"a":0,"b":1,"c":2,"d":3,"e":4,"f":5,"g":6,"h":7,"i":8,"j":9,"k":0,"l":1,"m":2,"n":3,"o":4,
        "p":5,"q":"a string that is too long for the short header and for the short path"}"#,
];

fn message_pack_seeds() -> Vec<Vec<u8>> {
    let beyond_json = [
        b"\x84\x01\xca\x7f\xc0\0\0\xa11\xc4\x02\xff\0\x91\xc0\xd4\x05\x01\xa1\xff\xd7\0\0\0\0\x01\0\0\0\x02"
            .to_vec(),
        [vec![0x91; MAX_DEPTH], vec![0]].concat(),
    ];
    JSON_SEEDS.iter().map(|seed| packed(seed)).chain(beyond_json).collect()
}

/// Takes the value that starts the input.
fn message_pack(input: &[u8]) -> bool {
    let end = |piece: usize| {
        let mut scan = Scan::at(0);
        let lengths = (piece..input.len()).step_by(piece).chain([input.len()]);
        let verdict = lengths.map(|len| scan.advance(&input[..len])).find(|v| *v != Ok(false));
        verdict.map(|whole| whole.map(|_| scan.position))
    };
    let found = end(usize::MAX);
    assert_eq!(end(1), found);
    let Some(Ok(len)) = found else {
        assert!(msgpack::check(input).is_err());
        return false;
    };
    let checked = msgpack::check(&input[..len]);
    assert_eq!(checked.is_ok(), depth(Value::trusted(&input[..len]), 0) <= MAX_DEPTH);
    let Ok(value) = checked else { return false };

    let (text, mut for_terminal) = (to_json(value), Vec::new());
    json::write_for_terminal(&mut for_terminal, &text).unwrap();
    assert_eq!(parse_strictly(&for_terminal), parse_strictly(&text));
    if value.is_map() {
        // The second is copied from the first.
        let once = batch(Tag::new("tag").unwrap(), value.encoded());
        let twice = documents(&once.with_entries(once.entries.repeat(2)));
        assert_eq!(twice[0], twice[1]);
    }
    true
}

/// Stops just past the limit. On its way it sees that the reader gives each byte to one value.
fn depth(value: Value<'_>, above: usize) -> usize {
    let mut reader = value.reader();
    let is_container = matches!(reader.token(), Token::Array(_) | Token::Map(_));
    let members = value.members().flat_map(|(key, value)| [key, value]);
    let children: Vec<_> = value.items().chain(members).collect();
    assert_eq!(
        children.iter().map(|child| child.encoded().len()).sum::<usize>(),
        reader.rest().len()
    );
    let own = above + usize::from(is_container);
    if own > MAX_DEPTH {
        return own;
    }
    children.into_iter().map(|child| depth(child, own)).max().unwrap_or(own)
}

fn json(input: &[u8]) -> bool {
    const EARLIER: &[u8] = b"earlier";
    let (text, mut out) = (String::from_utf8_lossy(input), EARLIER.to_vec());
    let expected = serde_json::from_str::<serde_json::Value>(&text);
    if json::to_msgpack(&text, &mut out).is_err() {
        assert!(expected.is_err() && out == EARLIER);
        return false;
    }
    let (bytes, mut scan) = (out.strip_prefix(EARLIER).unwrap(), Scan::at(0));
    assert!(scan.advance(bytes) == Ok(true) && scan.position == bytes.len());
    let again = parse_strictly(&to_json(Value::trusted(bytes)));
    match expected {
        Ok(expected) => assert_eq!(again, expected),
        Err(error) => assert!(text.contains(r"\u"), "only half a surrogate is mended: {error}"),
    }
    true
}

fn to_json(value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    Encoder::default().value(&mut out, value);
    out
}
