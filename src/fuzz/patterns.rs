//! The small languages of a configuration. An input is a pattern, and after a zero byte the text
//! that it is applied to.

use jiff::tz::{Offset, TimeZone};

use super::records::{batch, now, packed};
use super::{Check, texts};
use crate::event::msgpack::{Value, write};
use crate::event::{Features, FieldPath, Regex, Tag, Template, Time};
use crate::route::TagPattern;

pub const TAG_PATTERN: Check =
    Check { name: "tag-pattern", run: tag_pattern, seeds: || texts(TAG_PATTERNS) };
pub const FIELD_PATH: Check =
    Check { name: "field-path", run: field_path, seeds: || texts(FIELD_PATHS) };
pub const TEMPLATE: Check = Check { name: "template", run: template, seeds: || texts(TEMPLATES) };
pub const REGEX: Check = Check { name: "regex", run: regex, seeds: || texts(REGEXES) };

const TAG_PATTERNS: &[&str] =
    &["a.**.b*\0a.x.bc", "**.é\\*.**\0é*", "a.{b,c.**} *.d\0a.c.d", "/(?!kube\\.).*/\0app.x"];
const FIELD_PATHS: &[&str] = &["log\0log", "$.k['x.y']\0x.y", "$[\"k\"].n[-1].é[0]\0a'b"];
const TEMPLATES: &[&str] = &[
    "logs-${tag[-1]}-${tag}-%Y.%m.%d-%H%%\0a.b",
    "$1$$${$.k['x.y']:-none}${$.k.n[0]}%-S %3j %:z\0é",
];
const REGEXES: &[&str] = &[
    "^(?<level>[A-Z]+)\\s(?<rest>.*)$\0WARN text\n",
    "/\\A[\\w-]+? (?-i:\\d{1,3}|\\S\\b).\\z/imx\0a-b1\n",
    "\\s^|^b*|\\z\0a\n",
    "(^|[^\\D\\W])(a)(?!b)\\2|\\h*[[:alpha:]&&[^é]]\0x\n1aa",
];

const RECORD: &str = r#"{"log":"text","k":{"x.y":"v","n":[1,2.5,{"é":[true]}]},"k2":null}"#;

fn split(input: &[u8]) -> (String, String) {
    let text = String::from_utf8_lossy(input);
    let (pattern, subject) = text.split_once('\0').unwrap_or((&text, ""));
    (pattern.to_owned(), subject.to_owned())
}

fn tag_pattern(input: &[u8]) -> bool {
    let (text, tag) = split(input);
    let Ok(pattern) = TagPattern::new(&text) else { return false };
    let matches = pattern.matches(&tag);
    assert!(matches == Ok(true) || !pattern.matches_all());
    assert!(matches.is_ok() || text.contains('/'), "only a regex can run out of budget");
    let is_special = |c: char| c.is_whitespace() || "/{,}".contains(c);
    if !text.contains(is_special) && !text.ends_with('\\') {
        // Braces change nothing, but leave no literal start by which to rule the tag out.
        assert_eq!(TagPattern::new(&format!("{{{text}}}")).unwrap().matches(&tag), matches);
    }
    if !tag.is_empty() && !tag.contains(is_special) {
        let escaped: String = tag.chars().flat_map(|c| ['\\', c]).collect();
        let literal = TagPattern::new(&escaped).unwrap();
        assert_eq!([&tag, &text].map(|tag| literal.matches(tag)), [Ok(true), Ok(text == tag)]);
    }
    true
}

fn field_path(input: &[u8]) -> bool {
    let (text, key) = split(input);
    let mut record = vec![0x81];
    write::str(&mut record, &key);
    record.extend(packed(RECORD));
    let (outer, inner) = (Value::trusted(&record), packed(RECORD));
    if !key.contains('\'') {
        let quoted: FieldPath = format!("$['{key}']").parse().unwrap();
        assert_eq!(quoted.find(outer), Some(Value::trusted(&inner)));
    }
    let Ok(path) = text.parse::<FieldPath>() else { return false };
    let mut reader = path.reader();
    for body in [Value::trusted(&inner), Value::trusted(&inner), outer] {
        assert_eq!(reader.find(body), path.find(body));
    }
    true
}

fn template(input: &[u8]) -> bool {
    let (text, tag) = split(input);
    assert_eq!(Template::pieces(&text).collect::<String>(), text);
    let Ok(tag) = Tag::new(&tag) else { return false };
    let records = batch(tag, &packed(RECORD));
    let render = |template: &Template, times: &[Time]| {
        let (mut renderer, mut out) = (template.renderer(), String::new());
        times.iter().for_each(|&time| renderer.render(records.record(0), time, None, &mut out));
        out
    };
    let literal = Template::parse(&text.replace('$', "$$"), &Features::default()).unwrap();
    assert_eq!(render(&literal, &[now()]), text);

    let time_zone = Some(TimeZone::fixed(Offset::constant(9)));
    let features = Features { groups: 2, time_zone, missing: "?", ..Features::default() };
    let Ok(template) = Template::parse(&text, &features) else { return false };
    let seconds = [now().seconds(), 0, -1, -377_705_023_201, 253_402_207_200, i64::MAX];
    let times: Vec<_> = [now()].into_iter().chain(seconds.map(|s| Time::new(s, 0))).collect();
    let alone: String = times.iter().map(|&time| render(&template, &[time])).collect();
    assert_eq!(render(&template, &times), alone, "a record's text depends on the one before");
    true
}

fn regex(input: &[u8]) -> bool {
    let (text, subject) = split(input);
    let Ok(regex) = Regex::new(&text) else { return false };
    let Ok(matches) = regex.is_match(&subject) else { return true };
    assert_eq!(regex.captures(&subject).map(|groups| groups.is_some()), Ok(matches));
    // An alternative that never matches takes the pattern from the linear engine to the other.
    if !text.starts_with('/')
        && let Ok(backtracking) = Regex::new(&format!("(?!)|{text}"))
        && let Ok(expected) = backtracking.is_match(&subject)
    {
        assert_eq!(matches, expected, "{text:?} on {subject:?}");
    }
    true
}
