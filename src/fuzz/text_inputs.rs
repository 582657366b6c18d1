//! Streams of syslog messages, and the bodies of HTTP requests.

use super::records::Received;
use super::{Check, texts};
use crate::codec::lines::{Flaw, Framing, Splitter};
use crate::codec::text::Parsers;
use crate::event::Tag;
use crate::input::http::{self, BodyFormat};
use crate::input::lines::decode::{Decoder, Message, Priorities, Unmatched};

pub const SYSLOG: Check = Check { name: "syslog", run: syslog, seeds: || texts(SYSLOG_SEEDS) };
pub const HTTP: Check = Check { name: "http", run: request, seeds: request_seeds };

/// Low enough for small inputs to pass it.
const LIMIT: usize = 90;

const SYSLOG_SEEDS: &[&str] = &[
    "<34>Oct 11 22:14:15 web su[7]: failed\r\n<134>Oct  1 22:14:15 haproxy[9]: é\n\n<6>text",
    "62 <165>1 2003-10-11T22:14:15.003Z h app - ID47 [a b=\"\\]\"][c] a\nb18 <13>1 - - - - - - \n",
];

fn syslog(input: &[u8]) -> bool {
    for (framing, delimiter) in [(Framing::Delimiter, &b"\r\n"[..]), (Framing::NewlineOrNul, b"\n")]
    {
        assert_eq!(
            split(input, framing, delimiter, 1),
            split(input, framing, delimiter, input.len())
        );
    }
    let messages = split(input, Framing::OctetCount, b"\n", input.len());
    assert_eq!(split(input, Framing::OctetCount, b"\n", 3), messages);
    let decoder = Decoder {
        tag: Tag::new("syslog").unwrap(),
        parsers: Some(Parsers::syslog()),
        priorities: Priorities::Parse,
        unmatched: Unmatched::DeadLetter,
        severity_key: Some("severity".to_owned()),
        facility_key: Some("host".to_owned()),
        raw_key: None,
    };
    let mut received = Received::default();
    let all = messages.iter().map(|&(text, flaw)| Message { text, flaw, sender_fields: b"\x80" });
    decoder.run(all, input.len(), &mut received);
    let counted =
        messages.iter().filter(|(text, flaw)| flaw.is_some() || !text.trim_ascii().is_empty());
    assert_eq!(received.records.len() + received.rejected.len(), counted.count());
    !received.records.is_empty()
}

/// Gives the bytes in steps, and has the splitter forget all that it can after each.
fn split<'i>(
    input: &'i [u8],
    framing: Framing,
    delimiter: &[u8],
    step: usize,
) -> Vec<(&'i [u8], Option<Flaw>)> {
    let (mut splitter, mut messages) = (Splitter::new(framing, delimiter, LIMIT), Vec::new());
    let (mut start, mut held, mut end) = (0, 0, 0);
    while end < input.len() {
        end = input.len().min(end + step);
        while let Some(cut) = splitter.advance(&input[held..end]) {
            assert!(cut.text.len() <= LIMIT && cut.len > 0 && start + cut.len >= held);
            messages.push((&input[start..][cut.text], cut.flaw));
            start += cut.len;
            held = start;
        }
        held += splitter.forget(end - held);
    }
    let last = splitter.finish(end - held, true);
    assert_eq!(start + last.as_ref().map_or(0, |cut| cut.len), input.len());
    messages.extend(last.map(|cut| (&input[start..][cut.text], cut.flaw)));
    messages
}

/// A Content-Type, a line break, and a body.
fn request_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        "application/json\n[{\"a\":[1,2.5],\"time\":1.5},{\"time\":\"2023-01-01T00:00:00Z\"},7] {\"k\":1}",
        "application/x-ndjson\n{\"a\":1}\r\n\n{bad\n{\"k\":{\"b\":null}}\n",
        "application/x-www-form-urlencoded\ntime=1.25&json=%7B%22a%22%3A%22b+c%22%7D",
        "multipart/form-data; boundary=b\n--b\r\nContent-Disposition: form-data; name=\"json\"\r\n\r\n{}\r\n--b--",
    ]);
    seeds.push(
        b"application/msgpack\n\x92\x81\xa1a\x01\x81\xa4time\xd7\0\x65\x53\xf1\0\0\0\0\x01\x80"
            .into(),
    );
    seeds
}

/// A request that is refused stores nothing.
fn request(input: &[u8]) -> bool {
    let (content_type, body) = input.split_at(memchr::memchr(b'\n', input).map_or(0, |at| at + 1));
    let decoder = http::decode::Decoder {
        body: BodyFormat::Auto,
        parsers: None,
        time: Some(http::decode::TimeField { key: "time".to_owned(), parser: None, keep: false }),
        tag_field: None,
        quirks: None,
        max_request_bytes: 1 << 20,
        max_record_bytes: LIMIT,
    };
    let envelope = http::decode::Envelope {
        tag: Tag::new("http").unwrap(),
        query: String::new(),
        content_type: String::from_utf8_lossy(content_type).trim().to_owned(),
        added: b"\x81\xa1k\xa1v".into(),
    };
    let mut received = Received::default();
    let is_taken = decoder.run(&envelope, body, None::<fn(&str) -> bool>, &mut received).is_ok();
    assert!(is_taken || received.records.is_empty() && received.rejected.is_empty());
    assert!(received.documents().iter().all(|document| document.contains(r#""k":"v""#)));
    is_taken
}
