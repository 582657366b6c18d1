//! Renames the keys that match patterns.

use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::SmallVec;

use super::keys::{Naming, Reach, Renaming};
use super::{Editing, Outcome, OwnSettings, Written};
use crate::event::msgpack::write;
use crate::event::{Captures, FieldPath, Regex, lossy};
use crate::settings::{Error, Result, Spanned};
use crate::stage::{Failure, StageContext};

/// A rule that repeats a group for each match could square the length of a key.
const MAX_GROWTH: usize = 64 * 1024;

/// [Renames the keys](editing.md#rename_keys) that match patterns.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A key takes the first that matches.
    rules: Vec<Spanned<RuleSettings>>,
    /// Only the keys within this field. Default: the whole record.
    field: Option<FieldPath>,
    /// `top` leaves nested maps alone, and `flat_lists` those in a list within a list.
    #[serde(default)]
    reach: Reach,
    /// Of keys that end up with one name, only the last value stays.
    #[serde(default)]
    overwrite: bool,
}

impl OwnSettings for Settings {
    const LIST_KEY: Option<&str> = Some("rules");
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RenameRule")]
struct RuleSettings {
    /// The keys to rename.
    matches: Regex,
    /// The new name. `$1` or `${1}` is a group of the first match, and `$$` a dollar sign.
    to: Option<String>,
    /// In place of `to`: what stands for each match, with the same groups.
    replace_with: Option<String>,
}

pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: Regex,
    /// Texts, each followed by a group of the first match.
    new: Vec<(String, Option<usize>)>,
    /// Whether the new text stands for each match, and not for the whole key.
    is_partial: bool,
}

type Name = SmallVec<[u8; 128]>;

pub fn build(written: Written<Settings>, _: &StageContext<'_>) -> Result<Editing<Renaming<Rules>>> {
    let (scope, Settings { rules, field, reach, overwrite }) = written.read()?;
    if rules.is_empty() {
        return Err(Error::new("rename_keys needs at least one rule"));
    }
    let rule = |rule: Spanned<_>| Rule::new(rule.value).map_err(|cause| rule.span.error(cause));
    let naming = Rules(rules.into_iter().map(rule).collect::<Result<_>>()?);
    Ok(scope.around(Renaming { naming, field, reach, overwrite }))
}

impl Rule {
    fn new(settings: RuleSettings) -> std::result::Result<Self, String> {
        let (text, is_partial) = match (settings.to, settings.replace_with) {
            (Some(text), None) => (text, false),
            (None, Some(text)) => (text, true),
            _ => return Err("a rule needs either `to` or `replace_with`".to_owned()),
        };
        let (mut new, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            let name;
            (name, rest) = after
                .strip_prefix('{')
                .map_or(after.split_at_checked(1), |inner| inner.split_once('}'))
                .unwrap_or_default();
            let groups = settings.matches.group_names().count();
            new.push(match name.parse() {
                Ok(group) if group < groups => (before.to_owned(), Some(group)),
                _ if name == "$" => (format!("{before}$"), None),
                _ => {
                    return Err(format!(
                        "in {text:?}: after `$` comes a group's number, or another `$`"
                    ));
                }
            });
        }
        new.push((rest.to_owned(), None));
        Ok(Self { pattern: settings.matches, new, is_partial })
    }

    fn write_new(&self, groups: &Captures<'_>, out: &mut Name) {
        for (text, group) in &self.new {
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(group.and_then(|it| groups.get(it)).unwrap_or("").as_bytes());
        }
    }

    fn apply(&self, old: &str) -> Outcome<Option<Name>> {
        let Some(groups) = self.pattern.captures(old).map_err(Failure::regex)? else {
            return Ok(None);
        };
        let (mut name, mut copied) = (Name::new(), 0);
        if !self.is_partial {
            self.write_new(&groups, &mut name);
            return Ok(Some(name));
        }
        let is_too_long = |name: &Name| name.len() > old.len() + MAX_GROWTH;
        let replace = |found: std::ops::Range<usize>| {
            if !is_too_long(&name) {
                name.extend_from_slice(old.get(copied..found.start).unwrap_or("").as_bytes());
                self.write_new(&groups, &mut name);
                copied = found.end;
            }
        };
        self.pattern.for_each_match(old, replace).map_err(Failure::regex)?;
        if is_too_long(&name) {
            return Err(Failure::new(
                "too_large",
                format!("a key would grow by over {MAX_GROWTH} bytes"),
            ));
        }
        name.extend_from_slice(&old.as_bytes()[copied..]);
        Ok(Some(name))
    }
}

impl Naming for Rules {
    fn rename(&self, name: &[u8], out: &mut Vec<u8>) -> Outcome<bool> {
        let old = lossy(name);
        let new = self.0.iter().find_map(|rule| rule.apply(&old).transpose()).transpose()?;
        Ok(new.filter(|new| new[..] != *old.as_bytes()).map(|new| write::str(out, new)).is_some())
    }

    fn separator(&self) -> &str {
        "_"
    }
}
