//! Text with placeholders, as in tags, index names and labels.
//!
//! | placeholder | value |
//! |---|---|
//! | `${tag}`, `${tag[1]}`, `${tag[-1]}` | the tag, or a part between its dots |
//! | `${$.a.b}` | a field that holds a string, number or boolean |
//! | `${...:-text}` | `text` when the value is missing or empty |
//! | `$0` to `$9`, `${10}` | a group of the pattern, where there is one |
//! | `%Y`, `%m`, ... | the time, where times are allowed |
//! | `$$` | a dollar sign |

use jiff::tz::TimeZone;

use super::{Captures, FieldPath, Record, Time, TimePrinter};

/// The placeholders that a setting allows besides tag and fields.
#[derive(Debug, Clone, Default)]
pub struct Features {
    /// The number of groups in the pattern, counting the whole match.
    pub groups: usize,
    /// The zone of `%` placeholders. Without one, `%` is plain text.
    pub time_zone: Option<TimeZone>,
    /// `%` placeholders then give the start of the time's slice.
    pub time_slice: Option<std::time::Duration>,
    /// Stands in for a missing value that has no fallback of its own.
    pub missing: &'static str,
}

/// Text with [placeholders](configuration.md#templates), such as `${tag}`.
#[derive(Debug, Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "template")]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Time(String, TimePrinter),
    Group(usize),
    Lookup { source: Source, fallback: String },
}

#[derive(Debug, Clone)]
enum Source {
    Tag,
    TagPart(isize),
    Field(FieldPath),
}

/// With `%` placeholders in UTC.
impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text, &Features { time_zone: Some(TimeZone::UTC), ..Features::default() })
    }
}

impl Template {
    pub(crate) fn parse(text: &str, features: &Features) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            literal.push_str(before);
            if let Some(after) = after.strip_prefix('$') {
                literal.push('$');
                rest = after;
                continue;
            }
            parts.extend(literal_part(std::mem::take(&mut literal), features)?);
            let (part, after) =
                placeholder(after, features).map_err(|cause| format!("in {text:?}: {cause}"))?;
            parts.push(part);
            rest = after;
        }
        parts.extend(literal_part(literal + rest, features)?);
        Ok(Self(parts))
    }

    /// Cuts `text` into each `${...}` and the text between, for a setting with placeholders of its own.
    pub(crate) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
        std::iter::from_fn(move || {
            let mut end = 0;
            while end < text.len() && !text.as_bytes()[end..].starts_with(b"${") {
                end += if text.as_bytes()[end..].starts_with(b"$$") { 2 } else { 1 };
            }
            if end == 0 {
                end = text.find('}').map_or(text.len(), |at| at + 1);
            }
            let piece;
            (piece, text) = text.split_at(end);
            (end > 0).then_some(piece)
        })
    }

    /// A template that is just one field.
    pub(crate) fn field(path: FieldPath) -> Self {
        Self(vec![Part::Lookup { source: Source::Field(path), fallback: String::new() }])
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().filter_map(|part| match part {
            Part::Lookup { source: Source::Field(path), .. } => Some(path),
            _ => None,
        })
    }

    pub(crate) fn uses_fields(&self) -> bool {
        self.fields().next().is_some()
    }

    /// Whether it is the same for every record.
    pub(crate) fn is_fixed(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Whether it has a tag or a field.
    pub(crate) fn uses_record(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Lookup { .. }))
    }

    pub(crate) fn uses_time(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Time(..)))
    }

    /// The text between the placeholders, with the time formats in it.
    pub(crate) fn literal_text(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(text) | Part::Time(text, _) => Some(text.as_str()),
            Part::Group(_) | Part::Lookup { .. } => None,
        })
    }

    /// The text up to the first placeholder that needs more than `tag`, and whether that is all.
    pub(crate) fn beginning(&self, tag: Option<&str>) -> (String, bool) {
        let mut text = String::new();
        for part in &self.0 {
            let (value, fallback) = match (part, tag) {
                (Part::Text(own), _) => (None, own),
                (Part::Lookup { source: Source::Tag, fallback }, Some(_)) => (tag, fallback),
                (Part::Lookup { source: Source::TagPart(position), fallback }, Some(tag)) => {
                    (tag_part(tag, *position), fallback)
                }
                _ => return (text, false),
            };
            text.push_str(value.filter(|value| !value.is_empty()).unwrap_or(fallback));
        }
        (text, true)
    }

    /// A renderer for the records of one batch.
    pub fn renderer<'t, 'a>(&'t self) -> Renderer<'t, 'a> {
        Renderer {
            template: self,
            fields: self.fields().map(FieldPath::reader).collect(),
            times: Vec::new(),
            tag: None,
            capitalizes_groups: false,
        }
    }
}

fn literal_part(text: String, features: &Features) -> Result<Option<Part>, String> {
    match &features.time_zone {
        Some(zone) if text.contains('%') => {
            let printer = TimePrinter::new(&text, zone.clone())?
                .in_slices_of(features.time_slice.unwrap_or_default());
            // A rendered name is reused for a whole second.
            if printer.has_fraction() {
                return Err(format!("{text:?} is finer than a second"));
            }
            Ok(Some(Part::Time(text, printer)))
        }
        _ => Ok((!text.is_empty()).then_some(Part::Text(text))),
    }
}

/// Parses what follows a `$`.
fn placeholder<'t>(text: &'t str, features: &Features) -> Result<(Part, &'t str), String> {
    let number =
        text.strip_prefix('{').map_or(text.split_at_checked(1), |text| text.split_once('}'));
    if let Some((Ok(group), rest)) = number.map(|(digits, rest)| (digits.parse::<usize>(), rest)) {
        if group >= features.groups {
            return Err(format!("${group} names a group that the pattern does not have"));
        }
        return Ok((Part::Group(group), rest));
    }
    const FORMS: &str = "write ${tag}, ${tag[0]} or ${$.field}, and $$ for a dollar sign";
    let (inner, rest) =
        text.strip_prefix('{').and_then(|text| text.split_once('}')).ok_or(FORMS)?;
    let (name, fallback) = inner.split_once(":-").unwrap_or((inner, features.missing));
    let position = name.strip_prefix("tag[").and_then(|part| part.strip_suffix(']')?.parse().ok());
    let source = match position {
        Some(position) => Source::TagPart(position),
        None if name == "tag" => Source::Tag,
        None if name.starts_with('$') => Source::Field(name.parse()?),
        None => return Err(format!("${{{name}}} is unknown; {FORMS}")),
    };
    Ok((Part::Lookup { source, fallback: fallback.to_owned() }, rest))
}

/// Fills a [`Template`] in.
pub struct Renderer<'t, 'a> {
    template: &'t Template,
    fields: smallvec::SmallVec<[super::FieldReader<'t, 'a>; 1]>,
    /// One for each time part, once it was needed.
    times: Vec<TimePrinter>,
    /// Stands in for the records' own.
    pub(crate) tag: Option<&'t str>,
    pub(crate) capitalizes_groups: bool,
}

impl<'a> Renderer<'_, 'a> {
    /// Appends the text for `record`. After each tag or field, `escape` gets the text and the place
    /// where that value starts: senders choose it, so make it safe for a path, a URL or a query.
    pub fn write(
        &mut self,
        record: Record<'a>,
        out: &mut String,
        escape: impl FnMut(&mut String, usize),
    ) {
        self.render_cleaned(record, record.entry.time, None, out, escape);
    }

    /// Appends the text for `record`, with `time` for the time placeholders.
    pub(crate) fn render(
        &mut self,
        record: Record<'a>,
        time: Time,
        groups: Option<&Captures<'_>>,
        out: &mut String,
    ) {
        self.render_cleaned(record, time, groups, out, |_, _| {});
    }

    /// Like [`Self::render`]. After each tag or field, `clean` gets the text and the place where
    /// that value starts, and may change what the sender wrote.
    #[inline]
    pub(crate) fn render_cleaned(
        &mut self,
        record: Record<'a>,
        time: Time,
        groups: Option<&Captures<'_>>,
        out: &mut String,
        mut clean: impl FnMut(&mut String, usize),
    ) {
        let mut fields = self.fields.iter_mut();
        let mut time_parts = 0;
        let tag = self.tag.unwrap_or(record.tag());
        for part in &self.template.0 {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Group(group) => {
                    let text = groups.and_then(|groups| groups.get(*group)).unwrap_or_default();
                    if self.capitalizes_groups {
                        let (first, rest) = text.split_at(text.ceil_char_boundary(1));
                        out.extend([first.to_uppercase(), rest.to_lowercase()]);
                    } else {
                        out.push_str(text);
                    }
                }
                Part::Time(_, printer) => {
                    if self.times.len() == time_parts {
                        self.times.push(printer.clone());
                    }
                    self.times[time_parts].print(time, out);
                    time_parts += 1;
                }
                Part::Lookup { source, fallback } => {
                    let start = out.len();
                    match source {
                        Source::Tag => out.push_str(tag),
                        Source::TagPart(position) => out.extend(tag_part(tag, *position)),
                        Source::Field(_) => {
                            if let Some(value) =
                                fields.next().and_then(|field| field.find(record.body()))
                            {
                                value.token().write_text(out);
                            }
                        }
                    }
                    if out.len() == start {
                        out.push_str(fallback);
                    }
                    clean(out, start);
                }
            }
        }
    }
}

fn tag_part(tag: &str, position: isize) -> Option<&str> {
    match usize::try_from(position) {
        Ok(position) => tag.split('.').nth(position),
        Err(_) => tag.rsplit('.').nth(position.unsigned_abs() - 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::batch;

    #[test]
    fn placeholders_give_tag_fields_and_time() {
        let records = batch("a.b.c", &[r#"{"k":{"x.y":"v","n":[1,2.5]},"e":"","d":1,"d":true}"#]);
        let features = Features {
            time_zone: TimeZone::get("Asia/Tokyo").ok(),
            missing: "?",
            ..Features::default()
        };
        for (template, expected) in [
            ("${tag}-${tag[0]}-${tag[-1]}-${tag[3]}", "a.b.c-a-c-?"),
            ("${$.k['x.y']}${$.k.n[0]}${$[\"k\"].n[-1]}", "v12.5"),
            ("${$.e:-empty} ${$.k} ${$.d} ${$.k.n[2]:-}$$", "empty ? true $"),
            ("%Y.%m.%d-${tag[1]}-%H%%", "2023.11.15-b-07%"),
        ] {
            let (template, mut out) =
                (Template::parse(template, &features).unwrap(), String::new());
            template.renderer().render(records.record(0), records.entries[0].time, None, &mut out);
            assert_eq!(out, expected);
        }
        for wrong in ["$1", "${record}", "${tag", "$tag", "${$..a}", "${$[0]}", "%Y%"] {
            assert!(Template::parse(wrong, &features).is_err(), "{wrong}");
        }
        for finer in ["%N", "%L", "%f", "%3f", "%-f", "%S%.f", "%9N"] {
            assert!(Template::parse(finer, &features).is_err(), "{finer}");
        }
        assert!(Template::parse("100%%full", &features).is_ok());
    }
}
