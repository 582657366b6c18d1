//! What most parsers share: the keys for the time, for types and for nulls.

use super::Needs;
use crate::config::build::{Map, single_or_list};
use crate::config::fluentd::section::{Section, Text};
use crate::event::{Regex, TimeParser, TimeRules, Zone};

/// Where the types of parser differ in those keys.
#[derive(Clone, Copy)]
pub struct Reading<'p> {
    pub needs: Needs,
    /// The default.
    pub time_key: Option<&'static str>,
    /// Without `time_format`, the time is a number.
    pub counts_seconds: bool,
    /// A text that has the name of every field that a line can give.
    pub pattern: Option<&'p str>,
}

impl Reading<'_> {
    pub fn new(needs: Needs) -> Self {
        Self { needs, time_key: Some("time"), counts_seconds: false, pattern: None }
    }

    pub fn lower(self, section: &mut Section<'_>) -> Map {
        let is_utc = is_utc(section);
        let time = self.time(section, is_utc);
        section
            .map()
            .maybe("time", time)
            .maybe("types", types(section, is_utc))
            .maybe("nulls", nulls(section))
    }

    pub fn time(self, section: &mut Section<'_>, is_utc: bool) -> Option<Map> {
        let (keep, timezone) = (section.is_on("keep_time_key"), section.text("timezone"));
        let formats = self.formats(section);
        let key = section
            .verbatim("time_key")
            .map(|key| key.value)
            .or(self.time_key.map(str::to_owned))?;
        if self.pattern.is_some_and(|pattern| !pattern.contains(&key)) {
            return None;
        }
        let has_offset =
            |format: &Text| format.value.starts_with("leading_") || format.value.contains("%z");
        let local = section.span.text("local");
        let zone = match &formats[..] {
            _ if formats.iter().all(has_offset) => None,
            [format] if format.value == "%iso8601" || format.value.contains("%Z") => Some(local),
            _ => timezone.or((!is_utc).then_some(local)),
        };
        let time = section.map().maybe("field", (key != "time").then_some(key));
        Some(
            time.maybe("format", single_or_list(formats))
                .maybe("zone", zone)
                .maybe("keep", keep.then_some(true))
                .maybe("must_fit", self.needs.time_must_fit.then_some(true)),
        )
    }

    fn formats(self, section: &mut Section<'_>) -> Vec<Text> {
        let format = section.text("time_format");
        let usual = if self.counts_seconds && format.is_none() { "float" } else { "string" };
        let kind =
            section.choice("time_type", &["string", "unixtime", "float", "mixed"]).unwrap_or(usual);
        let named = |name: &str| vec![section.span.text(name)];
        match (kind, format) {
            ("unixtime", _) => named("leading_integer"),
            ("float", _) => named("leading_float"),
            ("string", None) => named("auto"),
            ("string", Some(format)) => vec![checked_format(section, format)],
            (_, format) => {
                let all = format
                    .into_iter()
                    .chain(section.list("time_format_fallbacks").unwrap_or_default());
                let own = |format: Text| match format.value.as_str() {
                    "unixtime" | "float" => format.map(|_| "unix".to_owned()),
                    _ => checked_format(section, format),
                };
                let all: Vec<_> = all.map(own).collect();
                if all.is_empty() {
                    let cause = "`time_type mixed` needs `time_format` or `time_format_fallbacks`";
                    section.report.error(&section.span, cause);
                }
                all
            }
        }
    }
}

/// Fluentd loads a format such as `iso8601` or `%S.%f`, and then no time fits it.
fn checked_format(section: &Section<'_>, format: Text) -> Text {
    let fault = match TimeParser::new(&format.value, TimeRules::default()) {
        _ if !format.value.contains('%') => "it has no `%`".to_owned(),
        Ok(_) => return format,
        Err(cause) => cause,
    };
    section.report.warning(&format.span, format!("as in Fluentd, no time fits this: {fault}"));
    format.map(|text| text.replace('%', "%%") + "%%")
}

/// Of times that state none.
pub fn zone(section: &mut Section<'_>) -> Text {
    let usual = if is_utc(section) { "UTC" } else { "local" };
    section.text_or("timezone", usual)
}

fn is_utc(section: &mut Section<'_>) -> bool {
    let (is_local, is_utc) = (section.flag("localtime"), section.flag("utc"));
    if is_local.is_some() && is_local == is_utc {
        section.report.error(&section.span, "`localtime` and `utc` contradict each other");
    }
    is_local == Some(false) || is_utc == Some(true)
}

fn types(section: &mut Section<'_>, is_utc: bool) -> Option<Map> {
    let delimiters = ["types_delimiter", "types_label_delimiter"].map(|key| section.text(key));
    let pairs = if delimiters.iter().any(Option::is_some) {
        let [between, within] = delimiters.map(|text| text.map(|text| text.value));
        let text = section.text("types")?;
        let placed = |part: &str| text.span.text(part);
        let pairs = text.value.split(between.as_deref().unwrap_or(","));
        let pairs = pairs.filter_map(|pair| pair.split_once(within.as_deref().unwrap_or(":")));
        pairs.map(|(field, kind)| (placed(field), placed(kind))).collect()
    } else {
        section.hash("types")?
    };
    let with_zone = |kind: String| match kind.strip_prefix("time:") {
        Some(option) if is_utc && !starts_with_zone(option) => format!("time:UTC:{option}"),
        _ => kind,
    };
    // Of a field that is named twice, the last type counts.
    let mut types = section.map();
    for (field, kind) in pairs.into_iter().rev() {
        if !types.has(&field.value) {
            types.insert(0, &field.value, kind.map(with_zone));
        }
    }
    types.filled()
}

fn starts_with_zone(option: &str) -> bool {
    option.split_once(':').is_some_and(|(name, _)| Zone::try_from(name.to_owned()).is_ok())
}

fn nulls(section: &mut Section<'_>) -> Option<Text> {
    const EMPTY: &str = r"\A\z";
    let pattern = section.regexp("null_value_pattern");
    match (pattern, section.is_on("null_empty_string")) {
        (Some(pattern), true) => {
            Some(pattern.map(|text| format!("{EMPTY}|(?:{})", Regex::bare(&text))))
        }
        (None, true) => Some(section.span.text(EMPTY)),
        (pattern, false) => pattern,
    }
}
