//! String. It is UTF-8, and a byte that does not fit counts as a character.

use std::ops::Range;

use memchr::memmem;

use super::number::{self, is_space};
use super::{Answer, Call, encoding, format, from_start, item_at, object, pattern, slice_at};
use crate::expression::fault::{ARGUMENT, Outcome, raise, unsupported};
use crate::expression::heap::BYTES_PER_STEP;
use crate::expression::machine::Machine;
use crate::expression::value::{Text, Val, utf8};

pub fn method<'a>(m: &Machine<'a>, text: &'a Text<'a>, call: Call<'a>) -> Answer<'a> {
    let (this, bytes) = (Val::Str(text), text.get());
    m.charge(bytes.len() / BYTES_PER_STEP)?;
    if call.method.changes && call.name != "delete" {
        return change(m, text, call);
    }
    if let Some(derived) = derive(m, bytes, call)? {
        return Ok(m.string(derived));
    }
    let any = |test: fn(&[u8], &[u8]) -> bool| {
        call.args.iter().try_fold(false, |found, other| match other {
            _ if found => Ok(true),
            Val::Regex(regex) if call.name == "start_with?" => {
                Ok(pattern::search(m, regex, bytes)?.is_some_and(|it| it.whole().start == 0))
            }
            _ => other.bytes().map(|other| test(bytes, other)),
        })
    };
    Ok(match (call.name, call.args) {
        ("to_s", []) | ("force_encoding", _) => this,
        ("empty?", _) => Val::Bool(bytes.is_empty()),
        ("start_with?", _) => Val::Bool(any(<[u8]>::starts_with)?),
        ("end_with?", _) => Val::Bool(any(<[u8]>::ends_with)?),
        ("include?", [other]) => Val::Bool(memmem::find(bytes, other.bytes()?).is_some()),
        ("length" | "size", _) => Val::count(length(bytes)),
        ("bytesize", _) => Val::count(bytes.len()),
        ("[]" | "slice", args) => m.string_or_nil(part(m, bytes, args)?.map(|at| &bytes[at])),
        ("byteslice", args @ ([_, _] | [Val::Range(_)])) => {
            m.string_or_nil(slice_at(args, bytes.len())?.map(|at| &bytes[at]))
        }
        ("to_i" | "hex", args) => {
            let usual = if call.name == "hex" { 16 } else { 10 };
            let radix = args.first().map_or(Ok(usual), |&radix| number::radix_of(radix))?;
            Val::Int(number::leading_integer(bytes, Some(radix))?.map_or(0, |it| it.0))
        }
        ("to_f", _) => Val::Float(number::leading_float(bytes).map_or(0.0, |it| it.0)),
        ("to_sym", _) => Val::Symbol(bytes),
        ("chars", _) => m.strings(characters(bytes))?,
        ("bytes", _) => m.array(bytes.iter().map(|&byte| Val::Int(byte.into())))?,
        ("lines", _) => m.strings(bytes.split_inclusive(|&byte| byte == b'\n'))?,
        ("ord", _) => match utf8(bytes)?.chars().next() {
            Some(first) => Val::Int(u32::from(first).into()),
            None => return raise(ARGUMENT, "empty string"),
        },
        ("valid_encoding?", _) => Val::Bool(utf8(bytes).is_ok()),
        ("ascii_only?", _) => Val::Bool(bytes.is_ascii()),
        ("casecmp" | "casecmp?", [other]) if !other.is_a("String") => Val::Nil,
        ("casecmp", [other]) => {
            Val::Int(bytes.to_ascii_lowercase().cmp(&other.bytes()?.to_ascii_lowercase()) as i128)
        }
        ("casecmp?", [other]) => {
            let fold = |text: &str| {
                text.to_uppercase().chars().flat_map(char::to_lowercase).collect::<String>()
            };
            Val::Bool(fold(utf8(bytes)?) == fold(other.text()?))
        }
        ("count", [set]) => {
            let set = CharacterSet::new(m, set.text()?)?;
            Val::count(utf8(bytes)?.chars().filter(|&c| set.has(c)).count())
        }
        ("rindex", [Val::Str(other)]) => memmem::rfind(bytes, other.get())
            .map_or(Val::Nil, |at| Val::count(length(&bytes[..at]))),
        ("rpartition", [Val::Str(other)]) => {
            let found = memmem::rfind(bytes, other.get()).map(|at| at..at + other.get().len());
            pattern::around(m, bytes, found.unwrap_or(0..0))?
        }
        ("split" | "scan" | "=~" | "match" | "match?" | "index" | "partition", _) => {
            return pattern::string_method(m, bytes, call);
        }
        _ => return object::method(m, this, call),
    })
}

/// The methods that give another string, and so have a form with `!`.
fn derive<'a>(m: &Machine<'a>, bytes: &'a [u8], call: Call<'a>) -> Outcome<Option<&'a [u8]>> {
    let keep = |text: &[u8]| &*m.bump.alloc_slice_copy(text);
    let map_characters = |change: &mut dyn FnMut(char, &mut String)| -> Outcome<&'a [u8]> {
        let mut text = String::with_capacity(bytes.len());
        utf8(bytes)?.chars().for_each(|c| change(c, &mut text));
        Ok(keep(text.as_bytes()))
    };
    let map_ascii =
        |change: fn(&u8) -> u8| &*m.bump.alloc_slice_fill_iter(bytes.iter().map(change));
    Ok(Some(match (call.name, call.args) {
        ("+", [other]) => joined(m, &[bytes, other.bytes()?])?,
        ("downcase", _) if bytes.is_ascii() => map_ascii(u8::to_ascii_lowercase),
        ("upcase", _) if bytes.is_ascii() => map_ascii(u8::to_ascii_uppercase),
        ("downcase", _) => map_characters(&mut |c, out| out.extend(c.to_lowercase()))?,
        ("upcase", _) => map_characters(&mut |c, out| out.extend(c.to_uppercase()))?,
        ("capitalize" | "swapcase", _) => map_characters(&mut |c, out| {
            let rises = if call.name == "swapcase" { c.is_lowercase() } else { out.is_empty() };
            if rises { out.extend(c.to_uppercase()) } else { out.extend(c.to_lowercase()) }
        })?,
        ("strip", _) => trim_end(trim_start(bytes)),
        ("lstrip", _) => trim_start(bytes),
        ("rstrip", _) => trim_end(bytes),
        ("chomp", []) => without_line_end(bytes),
        ("chomp", [end]) if !end.is_a("String") => return Ok(None),
        ("chomp", [end]) if end.bytes()? == b"\n" => without_line_end(bytes),
        ("chomp", [end]) if end.bytes()?.is_empty() => return unsupported("`chomp('')`"),
        ("chomp" | "delete_suffix", [end]) => bytes.strip_suffix(end.bytes()?).unwrap_or(bytes),
        ("delete_prefix", [start]) => bytes.strip_prefix(start.bytes()?).unwrap_or(bytes),
        ("chop", _) if bytes.ends_with(b"\r\n") => without_line_end(bytes),
        ("chop", _) => &bytes[..bytes.len() - characters(bytes).last().map_or(0, <[u8]>::len)],
        ("chr", _) => characters(bytes).next().unwrap_or_default(),
        ("dup" | "clone" | "+@", _) => bytes,
        ("sub" | "gsub", _) => pattern::substitute(m, bytes, call)?,
        ("%", &[Val::Array(list)]) => format::format(m, utf8(bytes)?, list.snapshot(m)?)?,
        ("%", args) => format::format(m, utf8(bytes)?, args)?,
        ("*", [count]) => {
            m.room(bytes.len().saturating_mul(count.size()?))?;
            keep(&bytes.repeat(count.size()?))
        }
        ("reverse", _) => {
            let mut parts = m.collect(characters(bytes).map(Ok))?;
            parts.reverse();
            joined(m, &parts)?
        }
        ("ljust" | "rjust" | "center", [width, pad @ ..]) => padded(
            m,
            bytes,
            call.name,
            width.position()?,
            pad.first().map_or(Ok(" "), |it| it.text())?,
        )?,
        ("tr", [from, to]) => {
            let (from, to) = (CharacterSet::new(m, from.text()?)?, expand_ranges(m, to.text()?)?);
            m.charge(from.members.len() * bytes.len() / BYTES_PER_STEP)?;
            map_characters(&mut |c, out| match from.members.iter().rposition(|&it| it == c) {
                found if found.is_some() == from.is_negated => out.push(c),
                found => out.extend(found.and_then(|at| to.get(at)).or(to.last())),
            })?
        }
        ("delete", [set @ Val::Str(_)]) => {
            let set = CharacterSet::new(m, set.text()?)?;
            map_characters(&mut |c, out| out.extend((!set.has(c)).then_some(c)))?
        }
        ("squeeze", sets) => {
            let set = sets.first().map(|set| CharacterSet::new(m, set.text()?)).transpose()?;
            map_characters(&mut |c, out| {
                let repeats = out.ends_with(c) && set.as_ref().is_none_or(|set| set.has(c));
                out.extend((!repeats).then_some(c));
            })?
        }
        ("scrub", stand_in @ ([] | [Val::Str(_)])) => {
            encoding::scrub(m, bytes, stand_in.first().copied())?
        }
        ("encode", args) => encoding::encode(m, bytes, args)?,
        _ => return Ok(None),
    }))
}

fn change<'a>(m: &Machine<'a>, text: &'a Text<'a>, call: Call<'a>) -> Answer<'a> {
    let (this, bytes) = (Val::Str(text), text.get());
    match (call.name, call.args) {
        ("<<" | "concat", [Val::Int(_)]) => return call.missing(this),
        ("<<" | "concat", [other]) => text.set(joined(m, &[bytes, other.bytes()?])?),
        ("prepend", [other]) => text.set(joined(m, &[other.bytes()?, bytes])?),
        ("replace", [other]) => text.set(other.bytes()?),
        ("clear", _) => text.set(b""),
        ("slice!", args) => {
            let Some(at) = part(m, bytes, args)? else { return Ok(Val::Nil) };
            text.set(joined(m, &[&bytes[..at.start], &bytes[at.end..]])?);
            return Ok(m.string(&bytes[at]));
        }
        ("[]=", &[Val::Str(old), new]) => {
            let Some(at) = part(m, bytes, &[Val::Str(old)])? else {
                return raise(crate::expression::fault::INDEX, "string not matched");
            };
            text.set(joined(m, &[&bytes[..at.start], new.bytes()?, &bytes[at.end..]])?);
            return Ok(new);
        }
        (name, _) => {
            let Some(plain) = name.strip_suffix('!') else { return call.missing(this) };
            let Some(new) = derive(m, bytes, call.named(plain))? else { return call.missing(this) };
            let has_acted = match plain {
                "sub" | "gsub" => !m.last_match.get().is_nil(),
                "reverse" | "scrub" | "encode" => true,
                "tr" => {
                    let set = CharacterSet::new(m, call.args[0].text()?)?;
                    utf8(bytes)?.chars().any(|c| set.has(c))
                }
                _ => new != bytes,
            };
            if !has_acted {
                return Ok(Val::Nil);
            }
            text.set(new);
        }
    }
    Ok(this)
}

fn joined<'a>(m: &Machine<'a>, parts: &[&[u8]]) -> Outcome<&'a [u8]> {
    let mut text = m.items();
    parts.iter().try_for_each(|part| m.append(&mut text, part))?;
    Ok(text.into_bump_slice())
}

pub fn characters(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().split_inclusive(|_| true).map(str::as_bytes);
        valid.chain(chunk.invalid().chunks(1))
    })
}

pub fn length(bytes: &[u8]) -> usize {
    if bytes.is_ascii() { bytes.len() } else { characters(bytes).count() }
}

/// Where the character at `position` starts.
pub fn offset(bytes: &[u8], position: usize) -> usize {
    if bytes.is_ascii() {
        position
    } else {
        characters(bytes).take(position).map(<[u8]>::len).sum()
    }
}

pub fn offset_from(bytes: &[u8], position: Val<'_>) -> Outcome<Option<usize>> {
    let len = length(bytes);
    Ok(from_start(position.position()?, len).filter(|&at| at <= len).map(|at| offset(bytes, at)))
}

/// The bytes that `[args]` picks.
fn part<'a>(m: &Machine<'a>, bytes: &'a [u8], args: &[Val<'a>]) -> Outcome<Option<Range<usize>>> {
    let picked = match *args {
        [Val::Str(other)] => {
            return Ok(memmem::find(bytes, other.get()).map(|at| at..at + other.get().len()));
        }
        [Val::Regex(regex), ref group @ ..] => {
            let Some(found) = pattern::search(m, regex, bytes)? else { return Ok(None) };
            return match *group {
                // Counting back does not reach the whole match.
                [Val::Int(back)] if back == -(found.groups.len() as i128) => Ok(None),
                _ => found.place(group.first().copied().unwrap_or(Val::Int(0))),
            };
        }
        [position] if !matches!(position, Val::Range(_)) => {
            item_at(position.position()?, length(bytes)).map(|at| at..at + 1)
        }
        _ => slice_at(args, length(bytes))?,
    };
    Ok(picked.map(|picked| offset(bytes, picked.start)..offset(bytes, picked.end)))
}

fn trim_start(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|&byte| is_space(byte) || *byte == 0).count()..]
}

fn trim_end(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| !is_space(byte) && *byte != 0).map_or(0, |at| at + 1)]
}

fn without_line_end(bytes: &[u8]) -> &[u8] {
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    bytes.strip_suffix(b"\r").unwrap_or(bytes)
}

fn padded<'a>(
    m: &Machine<'a>,
    bytes: &[u8],
    how: &str,
    width: i64,
    pad: &str,
) -> Outcome<&'a [u8]> {
    if pad.is_empty() {
        return raise(ARGUMENT, "zero width padding");
    }
    let missing = usize::try_from(width).unwrap_or(0).saturating_sub(length(bytes));
    m.room(missing)?;
    let before = match how {
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2,
    };
    let fill = |count| pad.chars().cycle().take(count).collect::<String>();
    joined(m, &[fill(before).as_bytes(), bytes, fill(missing - before).as_bytes()])
}

/// As `tr`, `delete` and `count` take it: `a-z`, `^0-9`.
struct CharacterSet<'a> {
    members: &'a [char],
    sorted: &'a [char],
    is_negated: bool,
}

impl<'a> CharacterSet<'a> {
    fn new(m: &Machine<'a>, text: &str) -> Outcome<Self> {
        let negated = text.strip_prefix('^').filter(|rest| !rest.is_empty());
        let members = expand_ranges(m, negated.unwrap_or(text))?;
        let sorted = m.bump.alloc_slice_copy(members);
        sorted.sort_unstable();
        Ok(Self { members, sorted, is_negated: negated.is_some() })
    }

    fn has(&self, c: char) -> bool {
        self.sorted.binary_search(&c).is_ok() != self.is_negated
    }
}

fn expand_ranges<'a>(m: &Machine<'a>, text: &str) -> Outcome<&'a [char]> {
    let (written, mut all) = (m.collect(text.chars().map(Ok))?, m.items());
    let mut rest = &written[..];
    while !rest.is_empty() {
        if let ['\\', '-' | '\\' | '^', ..] = rest {
            rest = &rest[1..];
        }
        let (range, taken) = match *rest {
            [first, '-', last, ..] if first > last => return raise(ARGUMENT, "invalid range"),
            [first, '-', last, ..] => (first..=last, 3),
            _ => (rest[0]..=rest[0], 1),
        };
        m.charge(range.size_hint().0)?;
        all.extend(range);
        rest = &rest[taken..];
    }
    Ok(all.into_bump_slice())
}
