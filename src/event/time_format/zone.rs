use jiff::tz::{Offset, TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;

/// A time zone: `UTC`, `local`, `+09:00` or `Asia/Tokyo`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "zone")]
pub struct Zone {
    pub(super) rules: TimeZone,
    pub(super) is_local: bool,
}

impl Default for Zone {
    fn default() -> Self {
        Self { rules: TimeZone::UTC, is_local: false }
    }
}

impl Zone {
    pub fn rules(&self) -> TimeZone {
        self.rules.clone()
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rules = match (text.as_str(), numeric_offset(text.as_bytes())) {
            ("local", _) => Ok(TimeZone::system()),
            (_, Some((seconds, []))) => Offset::from_seconds(seconds).map(TimeZone::fixed),
            _ => TimeZone::get(&text),
        };
        let wrong = |_| format!("{text:?} is not a zone; write UTC, local, +09:00 or Asia/Tokyo");
        Ok(Self { rules: rules.map_err(wrong)?, is_local: text == "local" })
    }
}

/// Minutes east of UTC. Where a name has several meanings, it has Fluent Bit's.
const ABBREVIATIONS: &[(i32, &str)] = &[
    (0, "Z UTC GMT UT WET"),
    (-600, "HST"),
    (-540, "AKST HADT"),
    (-480, "PST AKDT"),
    (-420, "MST PDT"),
    (-360, "CST MDT"),
    (-300, "EST CDT"),
    (-240, "AST EDT CLT"),
    (-210, "NST"),
    (-180, "ADT ART BRT CLST"),
    (-150, "NDT"),
    (-120, "BRST"),
    (60, "CET WEST WAT"),
    (120, "EET CEST CAT SAST"),
    (180, "MSK EEST EAT"),
    (240, "GST"),
    (330, "IST"),
    (345, "NPT"),
    (360, "BDT"),
    (420, "ICT WIB"),
    (480, "AWST SGT MYT WITA"),
    (540, "JST KST WIT"),
    (570, "ACST"),
    (600, "AEST"),
    (630, "ACDT"),
    (660, "AEDT"),
    (720, "NZST"),
    (780, "NZDT"),
];

/// Reads an offset or a zone's abbreviation. Gives the seconds east of UTC, and the rest.
pub(super) fn offset(text: &[u8]) -> Option<(i32, &[u8])> {
    let (name, rest) = text.split_at(text.iter().take_while(|c| c.is_ascii_alphabetic()).count());
    if name.is_empty() {
        return numeric_offset(text);
    }
    let is_among =
        |names: &str| names.split(' ').any(|known| known.as_bytes().eq_ignore_ascii_case(name));
    let (minutes, _) = ABBREVIATIONS.iter().find(|(_, names)| is_among(names))?;
    Some((minutes * 60, rest))
}

/// Whether `text` starts with an abbreviation that Ruby's `Time` does not know.
pub(super) fn is_rare(text: &[u8]) -> bool {
    const KNOWN: &str = "Z UT UTC GMT EST EDT CST CDT MST MDT PST PDT";
    let name = &text[..text.iter().take_while(|c| c.is_ascii_alphabetic()).count()];
    name.len() > 2 && !KNOWN.split(' ').any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

/// `+hh`, `+hhmm` or `+hh:mm`.
pub fn numeric_offset(text: &[u8]) -> Option<(i32, &[u8])> {
    fn two_digits(text: &[u8]) -> Option<(i32, &[u8])> {
        let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = text else { return None };
        Some((i32::from((tens - b'0') * 10 + (ones - b'0')), rest))
    }
    let (sign, rest) = match text {
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let (hours, rest) = two_digits(rest)?;
    let (minutes, rest) = two_digits(rest.strip_prefix(b":").unwrap_or(rest)).unwrap_or((0, rest));
    let is_cut =
        matches!(rest, [b'0'..=b'9', ..] | [b':', b'0'..=b'9', ..]) && text.len() - rest.len() == 3;
    (!is_cut && hours < 24 && minutes < 60).then_some((sign * (hours * 60 + minutes) * 60, rest))
}
