//! Applies a list of rules to each record. A rule sees what those before it did.

use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::{Edit, Editing, Outcome, OwnSettings, Written, cast};
use crate::codec::json;
use crate::event::msgpack::{self, MAX_DEPTH, write};
use crate::event::{Draft, Features, FieldPath, Member, Piece, Record, Regex, Renderer, Template};
use crate::settings::{Error, Pairs, Result, Spanned, TextOr};
use crate::stage::condition::Place;
use crate::stage::digest::Digest;
use crate::stage::selection::Selection;
use crate::stage::{Failure, StageContext};

/// [Sets, renames and removes](editing.md#modify) fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Each sees what those before it did.
    rules: Vec<Spanned<RuleSettings>>,
    /// Drops a record that has no field left, with the reason `empty`.
    #[serde(default)]
    drop_empty: bool,
}

impl OwnSettings for Settings {
    const LIST_KEY: Option<&str> = Some("rules");
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "ModifyRule")]
enum RuleSettings {
    /// `{ FIELD: VALUE, ... }`. A field that exists keeps its place, and missing maps on the way
    /// are made.
    Set(Pairs<FieldPath, Source>),
    /// The same, unless the field exists.
    Add(Pairs<FieldPath, Source>),
    /// `{ FROM: TO, ... }`. Moves the value, unless `TO` exists.
    Rename(Pairs<FieldPath, FieldPath>),
    /// The same, and replaces `TO`.
    HardRename(Pairs<FieldPath, FieldPath>),
    /// `{ FROM: TO, ... }`. Copies the value, unless `TO` exists.
    Copy(Pairs<FieldPath, FieldPath>),
    /// The same, and replaces `TO`.
    HardCopy(Pairs<FieldPath, FieldPath>),
    /// Removes these fields.
    Remove(Selection),
    /// Removes all others, apart from the maps that lead to them.
    Allow(Selection),
    /// Puts these fields first in their map.
    MoveToStart(Selection),
    /// Puts these fields last in their map.
    MoveToEnd(Selection),
    /// Sets a UUID. It follows from the record's id, so a resend that gets the same id gets the
    /// same UUID.
    Uuid(FieldPath),
    /// Replaces the value with the hex digest of its text. An empty string stays. Null is hashed as
    /// `null`, and a float with 17 digits.
    Sha256(FieldPath),
    /// Sets the pattern's named groups as strings beside the field, if it matches.
    Extract {
        /// The field with the text.
        field: FieldPath,
        /// A group that takes no part is empty.
        pattern: Regex,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<Typed>")]
#[schemars(with = "TextOr<Typed>")]
enum Source {
    Packed(Vec<u8>),
    Template(Template),
    /// With a salt that sets it apart from the record's other UUIDs.
    Uuid(u64),
}

/// Settings are text, so any other value is spelled as JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Typed {
    /// A value of any type, as JSON. Text in place of this map is a template.
    json: String,
}

impl TryFrom<TextOr<Typed>> for Source {
    type Error = String;

    fn try_from(written: TextOr<Typed>) -> std::result::Result<Self, String> {
        let mut packed = Vec::new();
        match written {
            TextOr::Text(text) if text.contains('$') => {
                return Template::parse(&text, &Features::default()).map(Self::Template);
            }
            TextOr::Text(text) => write::str(&mut packed, text),
            TextOr::Map(Typed { json }) => json::to_msgpack(&json, &mut packed)
                .map_err(|error| format!("the value is not JSON: {error}"))?,
        }
        if !msgpack::nests_within(msgpack::Value::trusted(&packed), MAX_DEPTH - 1) {
            return Err("the value nests deeper than a record may".to_owned());
        }
        Ok(Self::Packed(packed))
    }
}

enum Rule {
    Set { field: FieldPath, source: Source, overwrites: bool },
    Move { from: FieldPath, to: FieldPath, copies: bool, overwrites: bool },
    Remove(Selection),
    Allow(Selection),
    Reorder { fields: Selection, to_start: bool },
    Sha256(FieldPath),
    Extract { field: FieldPath, pattern: Regex, targets: Vec<(usize, FieldPath)> },
}

pub struct Modify {
    rules: Vec<Rule>,
    drops_empty: bool,
}

pub fn build(written: Written<Settings>, context: &StageContext<'_>) -> Result<Editing<Modify>> {
    let (scope, settings) = written.read()?;
    if settings.rules.is_empty() {
        return Err(Error::new("modify needs at least one rule"));
    }
    if settings.drop_empty && scope.place != Place::Body {
        return Err(Error::new("`drop_empty` goes with `in: body` only"));
    }
    let mut rules = Vec::new();
    for written in settings.rules {
        let salt = XxHash3_64::oneshot_with_seed(rules.len() as u64, context.name.as_bytes());
        for rule in written.value.into_rules(salt) {
            if let Some(fault) = rule.fault(scope.place) {
                return Err(written.span.error(fault));
            }
            rules.push(rule);
        }
    }
    Ok(scope.around(Modify { rules, drops_empty: settings.drop_empty }))
}

impl RuleSettings {
    fn into_rules(self, salt: u64) -> Vec<Rule> {
        let sets = |Pairs(pairs): Pairs<_, _>, overwrites| {
            let rule = |(field, source)| Rule::Set { field, source, overwrites };
            pairs.into_iter().map(rule).collect()
        };
        let moves = |Pairs(pairs): Pairs<_, _>, copies, overwrites| {
            let rule = |(from, to)| Rule::Move { from, to, copies, overwrites };
            pairs.into_iter().map(rule).collect()
        };
        match self {
            Self::Set(pairs) => sets(pairs, true),
            Self::Add(pairs) => sets(pairs, false),
            Self::Uuid(field) => sets(Pairs(vec![(field, Source::Uuid(salt))]), true),
            Self::Rename(pairs) => moves(pairs, false, false),
            Self::HardRename(pairs) => moves(pairs, false, true),
            Self::Copy(pairs) => moves(pairs, true, false),
            Self::HardCopy(pairs) => moves(pairs, true, true),
            Self::Remove(fields) => vec![Rule::Remove(fields)],
            Self::Allow(fields) => vec![Rule::Allow(fields)],
            Self::MoveToStart(fields) => vec![Rule::Reorder { fields, to_start: true }],
            Self::MoveToEnd(fields) => vec![Rule::Reorder { fields, to_start: false }],
            Self::Sha256(field) => vec![Rule::Sha256(field)],
            Self::Extract { field, pattern } => {
                let names = pattern.group_names().enumerate();
                let targets =
                    names.filter_map(|(group, name)| Some((group, field.beside(name?)))).collect();
                vec![Rule::Extract { field, pattern, targets }]
            }
        }
    }
}

impl Rule {
    fn fault(&self, place: Place) -> Option<&'static str> {
        match self {
            Self::Set { source, .. } if place == Place::Group && source.differs_by_record() => {
                Some("records share their group, so its values cannot come from one of them")
            }
            Self::Move { from, to, .. } if from == to => Some("both names are of the same field"),
            Self::Allow(fields) if fields.enters_lists() => {
                Some("a list is allowed whole or not at all")
            }
            Self::Extract { targets, .. } if targets.is_empty() => Some(
                "the pattern has no named group, such as (?<level>\\w+), so it gives no fields",
            ),
            _ => None,
        }
    }
}

impl Source {
    fn differs_by_record(&self) -> bool {
        match self {
            Self::Packed(_) => false,
            Self::Template(template) => template.uses_fields(),
            Self::Uuid(_) => true,
        }
    }
}

impl Edit for Modify {
    fn editor<'a>(&'a self) -> impl FnMut(Record<'a>, &mut Draft<'a>) -> Outcome {
        let mut rules: Vec<_> = self.rules.iter().map(|rule| (rule, None)).collect();
        let mut scratch = Scratch::default();
        move |record, draft| {
            rules
                .iter_mut()
                .try_for_each(|(rule, renderer)| scratch.apply(rule, renderer, record, draft))
        }
    }

    fn drops_empty(&self) -> bool {
        self.drops_empty
    }
}

#[derive(Default)]
struct Scratch {
    text: String,
    members: Vec<Member>,
}

impl Scratch {
    fn apply<'a>(
        &mut self,
        rule: &'a Rule,
        renderer: &mut Option<Renderer<'a, 'a>>,
        record: Record<'a>,
        draft: &mut Draft<'a>,
    ) -> Outcome {
        self.text.clear();
        self.members.clear();
        match rule {
            Rule::Set { field, overwrites: false, .. }
            | Rule::Move { to: field, overwrites: false, .. }
                if draft.find(field).is_some() => {}
            Rule::Set { field, source, .. } => {
                let value = draft.store(|out| match source {
                    Source::Packed(value) => out.extend_from_slice(value),
                    Source::Uuid(salt) => write::str(out, uuid(record, *salt)),
                    Source::Template(template) => {
                        let renderer = renderer.get_or_insert_with(|| template.renderer());
                        renderer.render(record, record.entry.time, None, &mut self.text);
                        write::str(out, &self.text);
                    }
                });
                draft.set(field, value)?;
            }
            Rule::Move { from, to, copies: false, .. } => draft.rename(from, to)?,
            Rule::Move { from, to, .. } => {
                if let Some(value) = draft.find(from) {
                    draft.set(to, value)?;
                }
            }
            Rule::Remove(fields) => fields.take(draft, &mut self.members)?,
            Rule::Allow(fields) => fields.take_others(draft, &mut self.members)?,
            Rule::Reorder { fields, to_start } => {
                fields.reorder(draft, *to_start, &mut self.members)?;
            }
            Rule::Sha256(field) => {
                if let Some(value) = draft.find(field) {
                    let hashed = self.sha256(value, draft)?;
                    draft.set(field, hashed)?;
                }
            }
            Rule::Extract { field, pattern, targets } => {
                let found = draft.find(field).map(|value| draft.value(value).token());
                let Some(line) = found.filter(|found| found.bytes().is_some()) else {
                    return Ok(());
                };
                line.write_text(&mut self.text);
                let groups = pattern.captures(&self.text);
                let Some(groups) = groups.map_err(Failure::regex)? else {
                    return Ok(());
                };
                for (group, target) in targets {
                    let value =
                        draft.store(|out| write::str(out, groups.get(*group).unwrap_or("")));
                    draft.set(target, value)?;
                }
            }
        }
        Ok(())
    }

    /// The digests are those of Fluent Bit's `hash` action, which leaves an empty string alone.
    fn sha256(&mut self, value: Piece, draft: &mut Draft<'_>) -> Outcome<Piece> {
        let text = cast::content_modifier_text(draft.value(value).token(), &mut self.text)
            .ok_or_else(|| Failure::new("bad_type", "a map or a list cannot be hashed"))?;
        if text.is_empty() {
            return Ok(value);
        }
        let digits = Digest::new(None).hex(text);
        Ok(draft.store(|out| write::str(out, digits)))
    }
}

/// Made from the record's id, so that a resend which gets the same id also gets the same UUID.
fn uuid(record: Record<'_>, salt: u64) -> [u8; 36] {
    let mut bytes =
        XxHash3_128::oneshot_with_seed(salt, &record.entry.id.0.to_le_bytes()).to_be_bytes();
    bytes[6] = 0x40 | bytes[6] & 0x0f;
    bytes[8] = 0x80 | bytes[8] & 0x3f;
    let mut text = [b'-'; 36];
    for (dashes, part) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
        let digits = &mut text[part.start * 2 + dashes..part.end * 2 + dashes];
        hex::encode_to_slice(&bytes[part], digits).expect("two digits for each byte");
    }
    text
}
