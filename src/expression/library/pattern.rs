//! Regexp and MatchData, and the methods of String that search.

use std::ops::Range;

use memchr::memmem;

use super::number::is_space;
use super::string::{characters, length, offset_from};
use super::{Answer, Call, computed_pattern, item_at, object};
use crate::event::Captures;
use crate::expression::fault::{INDEX, Outcome, TYPE, over_limit, raise, unsupported};
use crate::expression::heap::{BYTES_PER_STEP, Items};
use crate::expression::machine::Machine;
use crate::expression::table::{Key, Table};
use crate::expression::tree::Pattern;
use crate::expression::value::{Match, Val, utf8};

impl<'a> Match<'a> {
    fn of(m: &Machine<'a>, pattern: &'a Pattern, text: &'a [u8], found: &Captures<'_>) -> &'a Self {
        let place = |group| found.range(group).map(|range| (range.start, range.end));
        let groups = m.bump.alloc_slice_fill_with(pattern.regex.group_names().count(), place);
        m.bump.alloc(Self { pattern: Some(pattern), text, groups })
    }

    fn plain(m: &Machine<'a>, text: &'a [u8], start: usize, len: usize) -> &'a Self {
        let groups = m.bump.alloc([Some((start, start + len))]);
        m.bump.alloc(Self { pattern: None, text, groups })
    }

    pub fn whole(&self) -> Range<usize> {
        self.range(0).expect("a match has a place")
    }

    fn range(&self, group: usize) -> Option<Range<usize>> {
        self.groups.get(group)?.map(|(start, end)| start..end)
    }

    pub fn group(&self, group: usize) -> Option<&'a [u8]> {
        self.range(group).map(|range| &self.text[range])
    }

    fn names(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        let names = self.pattern.into_iter().flat_map(|it| it.regex.group_names()).enumerate();
        names.filter_map(|(group, name)| Some((group, name?.as_bytes())))
    }

    /// Of groups that share a name, the last that took part counts.
    fn named(&self, name: &[u8]) -> Outcome<Option<Range<usize>>> {
        let mut groups = self.names().filter(|(_, known)| *known == name).peekable();
        if groups.peek().is_none() {
            return raise(INDEX, "undefined group name reference");
        }
        Ok(groups.filter_map(|(group, _)| self.range(group)).last())
    }

    /// By number or by name.
    pub fn place(&self, group: Val<'a>) -> Outcome<Option<Range<usize>>> {
        match group {
            Val::Str(name) => self.named(name.get()),
            Val::Symbol(name) => self.named(name),
            Val::Range(_) => unsupported("a range of groups"),
            _ => Ok(item_at(group.position()?, self.groups.len()).and_then(|at| self.range(at))),
        }
    }

    fn picked(&self, m: &Machine<'a>, group: Val<'a>) -> Answer<'a> {
        Ok(m.string_or_nil(self.place(group)?.map(|range| &self.text[range])))
    }

    fn groups_from(&self, m: &Machine<'a>, first: usize) -> Answer<'a> {
        m.array((first..self.groups.len()).map(|group| m.string_or_nil(self.group(group))))
    }
}

/// The first match, which becomes `$~`.
pub fn search<'a>(
    m: &Machine<'a>,
    pattern: &'a Pattern,
    text: &'a [u8],
) -> Outcome<Option<&'a Match<'a>>> {
    m.charge(text.len() / BYTES_PER_STEP)?;
    let found = pattern.regex.captures(utf8(text)?).or_else(over_limit)?;
    let found = found.map(|found| Match::of(m, pattern, text, &found));
    m.last_match.set(found.map_or(Val::Nil, Val::Match));
    Ok(found)
}

/// Up to `most` matches of a regex or a string. The last becomes `$~`.
fn matches<'a>(
    m: &Machine<'a>,
    pattern: Val<'a>,
    text: &'a [u8],
    most: usize,
) -> Outcome<Items<'a, &'a Match<'a>>> {
    let all = match pattern {
        Val::Regex(pattern) if most == 1 => m.collect(search(m, pattern, text)?.map(Ok))?,
        Val::Regex(pattern) => {
            let (mut all, mut charged) = (m.items(), Ok(()));
            let searched = pattern.regex.for_each_captures(utf8(text)?, |found| {
                all.push(Match::of(m, pattern, text, found));
                charged = m.charge(1);
                charged.is_ok() && all.len() < most
            });
            charged.and(searched.or_else(over_limit)).map(|()| all)?
        }
        Val::Str(part) if part.get().is_empty() => {
            let ends = characters(text).scan(0, |at, c| Some(std::mem::replace(at, *at + c.len())));
            let starts = ends.chain([text.len()]).take(most);
            m.collect(starts.map(|at| Ok(Match::plain(m, text, at, 0))))?
        }
        Val::Str(part) => {
            let starts = memmem::find_iter(text, part.get()).take(most);
            m.collect(starts.map(|at| Ok(Match::plain(m, text, at, part.get().len()))))?
        }
        _ => return raise(TYPE, format!("wrong argument type {}", pattern.class().0)),
    };
    m.last_match.set(all.last().map_or(Val::Nil, |found| Val::Match(found)));
    Ok(all)
}

pub fn method<'a>(m: &Machine<'a>, this: Val<'a>, call: Call<'a>) -> Answer<'a> {
    match (this, call.name, call.args) {
        (Val::Regex(_), "match?", [Val::Nil]) => Ok(Val::Bool(false)),
        (Val::Regex(_), "=~" | "match", [Val::Nil]) => {
            m.last_match.set(Val::Nil);
            Ok(Val::Nil)
        }
        // At load, a string that is given to `match` was taken for a pattern.
        (Val::Regex(_), "match" | "match?", [Val::Regex(_)]) => call.missing(this),
        (Val::Regex(_), "=~" | "match" | "match?", &[text]) => {
            let text = if let Val::Symbol(name) = text { name } else { text.bytes()? };
            string_method(m, text, Call { args: m.bump.alloc([this]), ..call })
        }
        (Val::Regex(pattern), "source", _) => Ok(m.string(pattern.source.as_bytes())),
        (Val::Match(found), "[]", [Val::Range(_)]) => {
            super::method(m, found.groups_from(m, 0)?, call)
        }
        (Val::Match(found), "[]", &[group]) => found.picked(m, group),
        (Val::Match(found), "values_at", groups) => {
            m.try_array(groups.iter().map(|&group| found.picked(m, group)))
        }
        (Val::Match(found), "to_a", _) => found.groups_from(m, 0),
        (Val::Match(found), "captures", _) => found.groups_from(m, 1),
        (Val::Match(found), "size" | "length", _) => Ok(Val::count(found.groups.len())),
        (Val::Match(found), "pre_match", _) => Ok(m.string(&found.text[..found.whole().start])),
        (Val::Match(found), "post_match", _) => Ok(m.string(&found.text[found.whole().end..])),
        (Val::Match(found), "named_captures" | "names", _) => {
            let names = found.names().map(|(_, name)| m.string(name));
            let table = Table::of(names.map(|name| Ok((name, found.picked(m, name)?))), m)?;
            let names = || m.array(table.pairs(m)?.iter().map(|pair| pair.0));
            if call.name == "names" { names() } else { Ok(Val::Hash(table)) }
        }
        _ => object::method(m, this, call),
    }
}

pub fn string_method<'a>(m: &Machine<'a>, text: &'a [u8], call: Call<'a>) -> Answer<'a> {
    let first = |pattern| matches(m, pattern, text, 1).map(|all| all.first().copied());
    let position = |at: usize| Val::count(length(&text[..at]));
    Ok(match (call.name, call.args) {
        ("split", args) => split(m, text, args)?,
        ("match?", [Val::Regex(pattern)]) => {
            Val::Bool(pattern.regex.is_match(utf8(text)?).or_else(over_limit)?)
        }
        ("match" | "match?", [source @ Val::Str(_)]) => {
            let args = m.bump.alloc([computed_pattern::compile(m, source.text()?, "")?]);
            string_method(m, text, Call { args, ..call })?
        }
        ("match" | "match?", &[pattern]) => first(pattern)?.map_or(Val::Nil, Val::Match),
        ("=~", [Val::Str(_)]) => return raise(TYPE, "wrong argument type String"),
        ("=~" | "index", &[pattern @ Val::Regex(_)]) => {
            first(pattern)?.map_or(Val::Nil, |found| position(found.whole().start))
        }
        ("=~", _) => Val::Nil,
        ("index", [part, start @ ..]) if start.is_empty() || part.is_a("String") => {
            let (part, start) = (part.bytes()?, start.first().copied().unwrap_or(Val::Int(0)));
            let found = offset_from(text, start)?
                .and_then(|start| Some(start + memmem::find(&text[start..], part)?));
            found.map_or(Val::Nil, position)
        }
        ("partition", &[pattern]) => {
            around(m, text, first(pattern)?.map_or(text.len()..text.len(), Match::whole))?
        }
        ("scan", &[pattern]) => m.try_array(matches(m, pattern, text, usize::MAX)?.iter().map(
            |found| match found.groups {
                [_] => Ok(m.string_or_nil(found.group(0))),
                _ => found.groups_from(m, 1),
            },
        ))?,
        _ => return call.missing(m.string(text)),
    })
}

pub fn around<'a>(m: &Machine<'a>, text: &'a [u8], middle: Range<usize>) -> Answer<'a> {
    m.strings([&text[..middle.start], &text[middle.clone()], &text[middle.end..]])
}

fn split<'a>(m: &Machine<'a>, text: &'a [u8], args: &[Val<'a>]) -> Answer<'a> {
    utf8(text)?;
    let limit = args.get(1).map_or(Ok(0), |limit| limit.position())?;
    let mut cuts_left = if limit > 0 { limit as usize - 1 } else { usize::MAX };
    let (mut parts, mut start) = (m.items(), 0);
    let mut add = |part: &'a [u8]| m.charge(1).map(|()| parts.push(part));
    match args.first().copied().unwrap_or(Val::Nil) {
        _ if cuts_left == 0 => {}
        Val::Str(cut) if !matches!(cut.get(), b"" | b" ") => {
            for at in memmem::find_iter(text, cut.get()).take(cuts_left) {
                add(&text[start..at])?;
                start = at + cut.get().len();
            }
        }
        cut if cut.is_nil() || cut.bytes().is_ok_and(|cut| cut == b" ") => loop {
            let is_gap = |byte: &u8| is_space(byte) || *byte == 0;
            start += text[start..].iter().take_while(|byte| is_gap(byte)).count();
            let Some(len) = text[start..].iter().position(is_gap).filter(|_| cuts_left > 0) else {
                break;
            };
            add(&text[start..start + len])?;
            (start, cuts_left) = (start + len, cuts_left - 1);
        },
        cut => {
            let last_match = m.last_match.get();
            for found in matches(m, cut, text, usize::MAX)? {
                let place = found.whole();
                if place.end == start || cuts_left == 0 {
                    continue;
                }
                add(&text[start..place.start])?;
                (1..found.groups.len())
                    .filter_map(|group| found.group(group))
                    .try_for_each(&mut add)?;
                (start, cuts_left) = (place.end, cuts_left - 1);
            }
            m.last_match.set(last_match);
        }
    }
    parts.extend((!text.is_empty()).then(|| &text[start..]));
    while limit == 0 && parts.last().is_some_and(|part| part.is_empty()) {
        parts.pop();
    }
    m.strings(parts)
}

/// `sub` and `gsub`
pub fn substitute<'a>(m: &Machine<'a>, text: &'a [u8], call: Call<'a>) -> Outcome<&'a [u8]> {
    let replacement = call.args.get(1).copied();
    if let Some(replacement) = replacement.filter(|it| !matches!(it, Val::Hash(_))) {
        replacement.bytes()?;
    }
    let all = matches(m, call.args[0], text, if call.name == "sub" { 1 } else { usize::MAX })?;
    if all.is_empty() {
        return Ok(text);
    }
    let (mut out, mut end) = (Items::with_capacity_in(text.len(), m.bump), 0);
    for found in all {
        m.append(&mut out, &text[end..found.whole().start])?;
        end = found.whole().end;
        let old = &text[found.whole()];
        m.last_match.set(Val::Match(found));
        let new = match replacement {
            Some(Val::Hash(table)) => table.item(Key::Text(old), m)?,
            Some(template) => {
                expand(m, template.bytes()?, found, &mut out)?;
                continue;
            }
            None => call.run(m, &[m.string(old)])?,
        };
        m.append(&mut out, m.to_s(new)?)?;
        m.last_match.set(Val::Match(found));
    }
    m.append(&mut out, &text[end..])?;
    Ok(out.into_bump_slice())
}

/// Appends `template`, with the groups put in for `\1` and `\k<name>`.
fn expand<'a>(
    m: &Machine<'a>,
    mut template: &[u8],
    found: &Match<'a>,
    out: &mut Items<'a, u8>,
) -> Outcome<()> {
    m.charge(template.len() / BYTES_PER_STEP)?;
    while let Some(at) = memchr::memchr(b'\\', template) {
        m.append(out, &template[..at])?;
        let (part, taken) = match &template[at + 1..] {
            [b'0' | b'&', ..] => (Some(found.whole()), 2),
            // Where groups have names, their numbers give nothing.
            [b'1'..=b'9', ..] if found.names().next().is_some() => (None, 2),
            [digit @ b'1'..=b'9', ..] => (found.range(usize::from(digit - b'0')), 2),
            [b'`', ..] => (Some(0..found.whole().start), 2),
            [b'\'', ..] => (Some(found.whole().end..found.text.len()), 2),
            [b'k', b'<', rest @ ..] if let Some(len) = memchr::memchr(b'>', rest) => {
                (found.named(&rest[..len])?, len + 4)
            }
            rest => {
                out.push(b'\\');
                (None, 1 + usize::from(rest.starts_with(b"\\")))
            }
        };
        m.append(out, &found.text[part.unwrap_or(0..0)])?;
        template = &template[at + taken..];
    }
    m.append(out, template)
}
