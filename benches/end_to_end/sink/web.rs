//! The sink as an HTTP server: for `_bulk`, for JSON lines and for Loki's pushes.

use std::io::{BufReader, Write};

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde_json::Value;

use super::{Arrivals, Sample, Shared};
use crate::output::Destination;
use crate::transport::Stream;
use crate::{Result, http};

/// One item of a reply as OpenSearch words it, and as `filter_path` shortens it.
const FULL_ITEM: &str = r#"{"create":{"_index":"logs-2025.06.15","_id":"q3vRdJcBx0mZ8aTfK1Lw","_version":1,"result":"created","_shards":{"total":2,"successful":1,"failed":0},"_seq_no":104729,"_primary_term":1,"status":201}},"#;
const FILTERED_ITEM: &str = r#"{"create":{"_id":"q3vRdJcBx0mZ8aTfK1Lw7A","status":201}},"#;

/// An index that refuses each of its documents.
#[derive(Clone)]
pub struct Refusal {
    /// The index's name in quotes.
    index: Finder<'static>,
    item: String,
}

impl Refusal {
    pub fn new(index: &str, status: u16, error: &str) -> Self {
        Self {
            index: Finder::new(&format!("\"{index}\"")).into_owned(),
            item: format!(r#"{{"create":{{"status":{status},"error":{{"type":"{error}"}}}}}},"#),
        }
    }
}

pub fn serve(shared: &Shared, mut stream: BufReader<Box<dyn Stream>>) -> Result<()> {
    let mut body = Vec::new();
    while let Some(request) = http::read(&mut stream, &mut body)? {
        let line = request.first_line;
        // Fluentd's client asks for the version before its first bulk.
        if line.starts_with("GET / ") {
            let version = r#"{"version":{"distribution":"opensearch","number":"2.19.0"}}"#;
            stream.get_mut().write_all(ok(version).as_bytes())?;
            continue;
        }
        shared.output.transport.unpack(&mut body)?;
        let mut arrivals = shared.arrivals();
        let path = line.strip_prefix("POST ").unwrap_or_default();
        let reply = match shared.output.destination {
            Destination::OpenSearch if path.contains("/_bulk") => {
                let refusal = shared.refusal().clone();
                bulk(&body, refusal.as_ref(), path.contains("filter_path="), &mut arrivals)?
            }
            Destination::Http if path.starts_with("/lines ") => lines(&body, &mut arrivals)?,
            Destination::Loki if path.starts_with("/loki/api/v1/push ") => {
                push(&body, &mut arrivals)?
            }
            _ => return Err(format!("an unexpected request: {line}").into()),
        };
        shared.tick(arrivals);
        // A client may leave once it has read that there were no errors.
        if stream.get_mut().write_all(reply.as_bytes()).is_err() {
            break;
        }
    }
    Ok(())
}

fn bulk(
    mut body: &[u8],
    refusal: Option<&Refusal>,
    is_filtered: bool,
    arrivals: &mut Arrivals,
) -> Result<String> {
    let (took, created) =
        if is_filtered { ("", FILTERED_ITEM) } else { (r#""took":12,"#, FULL_ITEM) };
    let mut items = String::new();
    while !body.is_empty() {
        let (action, document) = (next_line(&mut body)?, next_line(&mut body)?);
        let refusal = refusal.filter(|refusal| refusal.index.find(action).is_some());
        items += refusal.map_or(created, |refusal| &refusal.item);
        match refusal {
            Some(_) => arrivals.refused += 1,
            None => arrivals.add_document(action, document)?,
        }
    }
    let (errors, items) = (arrivals.refused > 0, items.trim_end_matches(','));
    Ok(ok(&format!(r#"{{{took}"errors":{errors},"items":[{items}]}}"#)))
}

fn lines(mut body: &[u8], arrivals: &mut Arrivals) -> Result<String> {
    while !body.is_empty() {
        arrivals.add_document(&[], next_line(&mut body)?)?;
    }
    Ok(ok(""))
}

/// A sample's action is the labels of its stream.
fn push(body: &[u8], arrivals: &mut Arrivals) -> Result<String> {
    let push: Value = serde_json::from_slice(body)?;
    for stream in push["streams"].as_array().ok_or("a push without streams")? {
        for entry in stream["values"].as_array().ok_or("a stream without values")? {
            let [nanos, line] = [0, 1].map(|place| entry[place].as_str().unwrap_or_default());
            arrivals.add(arrivals.seq_of(line.as_bytes()), line.as_bytes(), |seq| {
                let mut document: Value = serde_json::from_str(line)?;
                let time = Timestamp::from_nanosecond(nanos.parse()?)?;
                document["@timestamp"] = time.to_string().into();
                let [action, document] = [&stream["stream"], &document].map(Value::to_string);
                Ok(Sample { seq, action: action.into(), document: document.into() })
            })?;
        }
    }
    Ok("HTTP/1.1 204 No Content\r\n\r\n".to_owned())
}

fn next_line<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end = memchr::memchr(b'\n', body).ok_or("a request that ends in the middle of an item")?;
    let line = &body[..end];
    *body = &body[end + 1..];
    Ok(line)
}

fn ok(body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json; charset=UTF-8\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}
