//! What is called on a constant or on nothing: `JSON.parse`, `ENV[...]`, `Integer(...)`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Answer, Call, enumerable, format, number, time, time_text};
use crate::codec::json;
use crate::event::msgpack::{MAX_DEPTH, Value, nests_within};
use crate::expression::fault::{ARGUMENT, JSON_PARSER, KEY, Outcome, RUNTIME, raise, unsupported};
use crate::expression::heap::BYTES_PER_STEP;
use crate::expression::machine::Machine;
use crate::expression::table::Table;
use crate::expression::value::{Val, utf8};

static HOST_NAME: LazyLock<String> = LazyLock::new(crate::net::host_name);

pub fn function<'a>(m: &Machine<'a>, call: Call<'a>) -> Answer<'a> {
    let first = call.args.first().copied().unwrap_or(Val::Nil);
    if let Val::Str(text) = first {
        m.charge(text.get().len() / BYTES_PER_STEP)?;
    }
    let (owner, name) = call.name.split_once('.').unwrap_or(("", call.name));
    Ok(match (owner, name) {
        ("Time", "at") => m.time(time::at(m, call.args)?),
        ("Time" | "DateTime" | "Date", _) => m.time(time_text::make(owner, name, call.args)?),
        ("JSON", "parse") | ("Yajl", "load") => parse_json(m, first.bytes()?)?,
        ("JSON" | "Yajl", _) => m.string(m.to_json(first)?),
        ("Socket", _) => m.string(HOST_NAME.as_bytes()),
        ("ENV", _) => {
            let value = std::env::var_os(OsStr::from_bytes(first.bytes()?));
            match (name, value, call.args) {
                ("[]" | "fetch", Some(value), _) => m.copied(value.as_bytes()),
                ("[]", ..) => Val::Nil,
                ("fetch", _, &[_, otherwise]) => otherwise,
                ("fetch", ..) => return raise(KEY, format!("key not found: {:?}", first.text()?)),
                (_, value, _) => Val::Bool(value.is_some()),
            }
        }
        ("", "Integer") => Val::Int(number::strict_integer(first)?),
        ("", "Float") => Val::Float(number::strict_float(first)?),
        ("", "String") | ("String", "new") => m.string(m.to_s(first)?),
        ("", "Array") | ("Array", "new") => match first {
            Val::Nil => m.array([])?,
            Val::Array(_) => first,
            Val::Hash(table) => {
                m.try_array(table.pairs(m)?.iter().map(|&(k, v)| m.array([k, v])))?
            }
            Val::Range(_) | Val::Match(_) | Val::Time(_) => {
                return unsupported("this use of `Array`");
            }
            _ => m.array([first])?,
        },
        ("Hash", _) => Val::Hash(match first {
            Val::Array(list) => {
                Table::of(list.snapshot(m)?.iter().map(|&it| enumerable::pair(m, it)), m)?
            }
            Val::Hash(table) => table.duplicate(0, m)?,
            _ if name == "new" => Table::empty(m),
            _ => return raise(ARGUMENT, "odd number of arguments for Hash"),
        }),
        ("", "format" | "sprintf") => m.string(format::format(m, first.text()?, &call.args[1..])?),
        ("", "raise") if call.args.is_empty() => return raise(RUNTIME, "unhandled exception"),
        ("", "raise") => return raise(RUNTIME, first.text()?),
        ("", "rand") => match first {
            Val::Nil => Val::Float(fastrand::f64()),
            Val::Int(end @ 1..) => Val::Int(fastrand::i128(0..end)),
            _ => return unsupported("`rand` of anything but a positive integer"),
        },
        ("SecureRandom", _) => m.copied(random_text(m, name, first)?),
        ("Base64", _) => m.copied(base64(name, first.bytes()?)?),
        (_, "hexdigest") => m.copied(hex::encode(digest_of(owner, first.bytes()?))),
        (_, "base64digest") => m.copied(STANDARD.encode(digest_of(owner, first.bytes()?))),
        ("CGI", "escape") => {
            let escaped: String = form_urlencoded::byte_serialize(first.bytes()?).collect();
            m.copied(escaped.replace('*', "%2A").replace("%7E", "~"))
        }
        ("URI", "encode_www_form_component") => {
            m.copied(form_urlencoded::byte_serialize(m.to_s(first)?).collect::<String>())
        }
        ("URI", "decode_www_form") => {
            if !first.bytes()?.is_ascii() {
                return raise(ARGUMENT, "the input must be ASCII only");
            }
            // Unlike a browser, Ruby keeps empty pairs.
            m.try_array(first.text()?.split_terminator('&').map(|pair| {
                let (name, value) =
                    form_urlencoded::parse(pair.as_bytes()).next().unwrap_or_default();
                m.array([m.copied(&*name), m.copied(&*value)])
            }))?
        }
        ("CGI" | "URI", _) => m.copied(unescape(first.bytes()?, owner == "URI")?),
        ("load", "exist?") => Val::Bool(std::path::Path::new(first.text()?).exists()),
        ("load", _) => match crate::settings::read_text(first.text()?.as_ref()) {
            Ok(text) => m.copied(text),
            Err(error) => return raise(RUNTIME, error),
        },
        ("File", _) => m.string(base_name(first.text()?, call.args.get(1))?.as_bytes()),
        _ => return unsupported(call.name),
    })
}

fn digest_of(owner: &str, bytes: &[u8]) -> smallvec::SmallVec<[u8; 64]> {
    let algorithm = match owner {
        "Digest::MD5" => return md5::compute(bytes).0[..].into(),
        "Digest::SHA1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "Digest::SHA256" => &digest::SHA256,
        _ => &digest::SHA512,
    };
    digest::digest(algorithm, bytes).as_ref().into()
}

fn parse_json<'a>(m: &Machine<'a>, text: &[u8]) -> Answer<'a> {
    let mut packed = Vec::with_capacity(text.len());
    if let Err(error) = json::to_msgpack(&crate::event::lossy(text), &mut packed) {
        return raise(JSON_PARSER, error);
    }
    if !nests_within(Value::trusted(&packed), MAX_DEPTH) {
        return raise(JSON_PARSER, "the nesting is too deep");
    }
    Ok(m.view(Value::trusted(m.bump.alloc_slice_copy(&packed)), 0))
}

fn random_text<'a>(m: &Machine<'a>, name: &str, count: Val<'a>) -> Outcome<String> {
    let count = if count.is_nil() { 16 } else { count.size()? };
    m.room(count.saturating_mul(3))?;
    let mut bytes = vec![0; count];
    aws_lc_rs::rand::fill(&mut bytes).or_else(|_| unsupported("this system's randomness"))?;
    if name == "hex" {
        return Ok(hex::encode(bytes));
    }
    (bytes[6], bytes[8]) = (0x40 | bytes[6] & 0x0f, 0x80 | bytes[8] & 0x3f);
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-"))
}

fn base64(name: &str, bytes: &[u8]) -> Outcome<Vec<u8>> {
    Ok(match name {
        "strict_encode64" => STANDARD.encode(bytes).into(),
        "urlsafe_encode64" => URL_SAFE.encode(bytes).into(),
        "encode64" => {
            bytes.chunks(45).flat_map(|line| (STANDARD.encode(line) + "\n").into_bytes()).collect()
        }
        "strict_decode64" => {
            STANDARD.decode(bytes).or_else(|_| raise(ARGUMENT, "invalid base64"))?
        }
        // It passes over what is not a digit, and stops at padding that is in its place.
        _ => {
            let mut digits = Vec::new();
            for &byte in bytes {
                match byte {
                    b'=' if digits.len() % 4 > 1 => break,
                    b'+' | b'/' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => digits.push(byte),
                    _ => {}
                }
            }
            digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
            let lenient = GeneralPurposeConfig::new()
                .with_decode_allow_trailing_bits(true)
                .with_decode_padding_mode(DecodePaddingMode::Indifferent);
            let decoded = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(digits);
            decoded.or_else(|error| raise(ARGUMENT, error))?
        }
    })
}

fn unescape(bytes: &[u8], is_strict: bool) -> Outcome<Vec<u8>> {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    if is_strict && !bytes.split(|&byte| byte == b'%').skip(1).all(is_escape) {
        return raise(ARGUMENT, "invalid %-encoding");
    }
    Ok(percent_encoding::percent_decode_str(&utf8(bytes)?.replace('+', " ")).collect())
}

fn base_name<'a>(path: &'a str, suffix: Option<&Val<'a>>) -> Outcome<&'a str> {
    let name = path
        .rsplit('/')
        .find(|part| !part.is_empty())
        .unwrap_or(&path[..path.floor_char_boundary(1)]);
    let stem = match suffix.map(|suffix| suffix.text()).transpose()? {
        Some(".*") => name.rsplit_once('.').map(|(stem, _)| stem),
        suffix => name.strip_suffix(suffix.unwrap_or("")),
    };
    Ok(stem.filter(|stem| !stem.is_empty()).unwrap_or(name))
}
