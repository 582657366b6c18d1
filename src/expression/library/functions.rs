//! What is called on a constant or on nothing: `JSON.parse`, `ENV[...]`, `Integer(...)`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{
    Answer, Call, Ratio, computed_pattern, enumerable, file_name, format, network, number, time,
    time_text,
};
use crate::codec::form;
use crate::codec::json;
use crate::event::msgpack::{MAX_DEPTH, Value, nests_within};
use crate::expression::fault::{
    ARGUMENT, Fault, JSON_PARSER, KEY, Outcome, RUNTIME, raise, unsupported,
};
use crate::expression::heap::BYTES_PER_STEP;
use crate::expression::machine::Machine;
use crate::expression::table::{Key, Table};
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
        ("JSON", "load") if first.is_nil() || first.bytes()?.is_empty() => Val::Nil,
        ("JSON" | "Yajl" | "Yajl::Parser", "parse" | "load") => parse_json(m, first.bytes()?)?,
        ("JSON" | "Yajl" | "Yajl::Encoder", _) => m.string(m.to_json(first)?),
        ("Socket", "ip_address_list") => network::own_addresses(m)?,
        ("Process", _) => Val::Int(std::process::id().into()),
        ("", "URI") if let Val::Uri(_) = first => first,
        ("", "URI") if !first.is_a("String") => return raise(ARGUMENT, "bad argument"),
        ("", "URI") | ("URI", "parse") => network::parse(m, first)?,
        ("Regexp", "new") if let Val::Regex(_) = first => first,
        ("Regexp", "new") => computed_pattern::compile(m, first.text()?, "")?,
        ("regex", _) => computed_pattern::compile(m, first.text()?, call.args[1].text()?)?,
        ("Regexp", _) if let Val::Symbol(name) = first => m.copied(computed_pattern::escape(name)),
        ("Regexp", _) => m.copied(computed_pattern::escape(first.bytes()?)),
        ("", "Rational") => {
            let below = call.args.get(1).copied().unwrap_or(Val::Int(1));
            Ratio::of(first)?.operate("/", Ratio::of(below)?)?.value(m)
        }
        ("", "Integer" | "Float") if call.args.len() > 1 => with_options(m, call)?,
        ("Socket", _) => m.string(HOST_NAME.as_bytes()),
        ("ENV", _) => {
            let value = std::env::var_os(OsStr::from_bytes(first.bytes()?));
            match (name, value, call.args) {
                ("[]" | "fetch", Some(value), _) => m.copied(value.as_bytes()),
                ("[]", ..) => Val::Nil,
                ("fetch", ..) if call.block.is_some() => call.run(m, &[first])?,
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
        ("Hash", "new") => {
            let table = Table::empty(m);
            table.default.set(call.args.first());
            Val::Hash(table)
        }
        ("Hash", _) => Val::Hash(match first {
            Val::Array(list) => {
                Table::of(list.snapshot(m)?.iter().map(|&it| enumerable::pair(m, it)), m)?
            }
            Val::Hash(table) => table.duplicate(0, m)?,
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
        ("Zlib", _) => {
            let mut crc = flate2::Crc::new();
            crc.update(if first.is_nil() { b"" } else { first.bytes()? });
            Val::Int(crc.sum().into())
        }
        ("OpenSSL::HMAC", _) => {
            let algorithm = match &*first.text()?.to_ascii_lowercase() {
                "sha1" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                "sha256" => hmac::HMAC_SHA256,
                "sha512" => hmac::HMAC_SHA512,
                _ => return unsupported("an HMAC with this digest"),
            };
            let (key, text) = (call.args[1].bytes()?, call.args[2].bytes()?);
            m.charge((key.len() + text.len()) / BYTES_PER_STEP)?;
            m.copied(hex::encode(hmac::sign(&hmac::Key::new(algorithm, key), text)))
        }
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
        ("URI" | "URI::DEFAULT_PARSER", "decode" | "unescape") => {
            m.copied(percent_encoding::percent_decode(first.bytes()?).collect::<Vec<_>>())
        }
        ("CGI" | "URI", _) => m.copied(unescape(first.bytes()?, owner == "URI")?),
        ("load", "exist?") => Val::Bool(crate::settings::files::exists(first.text()?.as_ref())),
        ("load", _) => match crate::settings::read_text_as(
            crate::settings::Role::Secret,
            first.text()?.as_ref(),
        ) {
            Ok(text) => m.copied(text),
            Err(error) => return raise(RUNTIME, error),
        },
        ("File", _) => file_name::function(m, name, call)?,
        _ => return unsupported(call.name),
    })
}

/// `Integer(text, 10)`, and either function with `exception: false`.
fn with_options<'a>(m: &Machine<'a>, call: Call<'a>) -> Answer<'a> {
    match call.args {
        [args @ .., Val::Hash(options)] => {
            let raises = options.get(Key::of(Val::Symbol(b"exception"), m)?, m)?;
            let Some(Val::Bool(raises)) = raises else { return unsupported("these options") };
            function(m, Call { args, ..call }).or_else(|fault| match *fault {
                Fault::Raised { .. } if !raises => Ok(Val::Nil),
                _ => Err(fault),
            })
        }
        &[Val::Str(text), radix] if call.name == "Integer" => {
            number::whole_text(text.get(), Some(number::radix_of(radix)?)).map(Val::Int)
        }
        _ => unsupported(format!("`{}` with these arguments", call.name)),
    }
}

fn digest_of(owner: &str, bytes: &[u8]) -> smallvec::SmallVec<[u8; 64]> {
    let algorithm = match owner {
        "Digest::MD5" => return md5::compute(bytes).0[..].into(),
        "Digest::SHA1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "Digest::SHA256" | "Digest::SHA2" => &digest::SHA256,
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
    Ok(form::unescape(utf8(bytes)?.as_bytes()).into())
}
