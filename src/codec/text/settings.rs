//! A parser as it is written in a configuration.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::csv::Csv;
use super::decoders::{Decoder, Decoders, Encoding};
use super::format::{EmptyValues, Format};
use super::pairs::Logfmt;
use super::refine::{Refiner, TimeField};
use super::split::{Columns, Delimiter, Labeled};
use super::stock::{self, Layout, StockTime};
use super::syslog::Syslog;
use super::times::TimeReader;
use super::types::Type;
use super::{Parser, Quirks, grok};
use crate::event::{Regex, TimeRules, Zone};
use crate::settings::{Content, Node, Result, Span, Spanned, suggestion};

/// The name of [a format](parsing.md#formats), or a map with one of the first six keys. See
/// [Parsing](parsing.md#parsers).
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(title = "parser", schema_with = "parser_forms")]
pub struct ParserSettings(Node);

fn parser_forms(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [
        generator.subschema_for::<FormatName>(),
        generator.subschema_for::<Keys>(),
        generator.subschema_for::<super::syslog::Settings>(),
    ] })
}

/// The name of [a format](parsing.md#formats) that `parse` knows.
#[derive(JsonSchema)]
#[schemars(with = "String", title = "format", extend("enum" = stock::names()))]
struct FormatName;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ParserKeys")]
struct Keys {
    /// The name of [a format](parsing.md#formats).
    #[schemars(with = "Option<FormatName>")]
    format: Option<Spanned<String>>,
    /// Each named group gives a string. Names may repeat, and the last one that took part counts.
    regex: Option<Spanned<String>>,
    /// A [grok pattern](parsing.md#grok).
    grok: Option<Spanned<String>>,
    /// The names of the columns. A line needs just as many values. Double quotes protect a value,
    /// and two stand for one.
    csv: Option<Spanned<Vec<String>>>,
    /// The names of columns that have no quotes. The last takes the rest of the line, and those
    /// that a line lacks are null.
    split: Option<Spanned<Vec<String>>>,
    /// A key for the whole value, even one that is not text. It matches every line, so it belongs
    /// last.
    whole: Option<String>,
    /// For grok: more patterns, by name.
    patterns: Option<Spanned<BTreeMap<String, String>>>,
    /// For CSV: one character, by default `,`. For `split`: any text, by default a tab; a space
    /// stands for any white space.
    delimiter: Option<Spanned<String>>,
    /// For LTSV with Fluentd's quirks: in place of `delimiter`.
    delimiter_pattern: Option<Spanned<Regex>>,
    /// For LTSV with Fluentd's quirks: what follows a label. Default: `:`.
    label_delimiter: Option<Spanned<String>>,
    /// For patterns and CSV: `keep` or `skip`. With `fill` a group that took no part gives `""`,
    /// and with `fill_null` null. The default is `skip` for `grok` and named formats, and else
    /// `keep`.
    empty_values: Option<Spanned<EmptyValues>>,
    /// For logfmt: `false` makes a line with a key that has no `=` not match. Otherwise such a key
    /// is `true`.
    bare_keys: Option<Spanned<bool>>,
    /// Fields, each with `integer`, `float`, `bool` or `hex`, read as by
    /// [`convert`](editing.md#convert); `array` or `array:DELIMITER`; or `time`, `time:FORMAT` or
    /// `time:ZONE:FORMAT`, which give seconds since 1970. Text that is not of its type stays text.
    types: BTreeMap<String, Spanned<String>>,
    /// The texts that it matches become null.
    nulls: Option<Regex>,
    /// Fields that every matching line gets, such as `{ format: nginx }`. Their values are text or
    /// null.
    add: BTreeMap<String, Node>,
    /// Takes the record's [time](parsing.md#time) from a parsed field.
    time: Option<Spanned<TimeKeys>>,
    /// [Decoders](parsing.md#decoders) for text within the parsed fields.
    decode: Vec<Spanned<Decoder>>,
    /// `fluent_bit` reads [as Fluent Bit does](parsing.md#fluent-bit), and `fluentd`
    /// [as Fluentd does](parsing.md#fluentd).
    quirks: Quirks,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TimeKeys {
    /// The parsed field, which is text or a number. A JSON number with a fraction is a float, and
    /// loses the digits past the microsecond; text and integers keep them. Default: `time`.
    field: Option<String>,
    /// One format, or several to try in turn: `iso8601`, `unix`, `unix_ms`, `unix_us`, `unix_ns`,
    /// Ruby's notation, or one of [the others](parsing.md#other-time-formats). Default: `iso8601`.
    format: Option<Vec<Spanned<String>>>,
    /// For times that state none: `UTC`, `local`, `+09:00` or `Asia/Tokyo`. Default: `UTC`.
    zone: Zone,
    /// Keep the field. Default: `false`.
    keep: Option<bool>,
    /// `false` takes a time that stops fitting its format after the month and day. Default: `true`.
    strict: Option<bool>,
    /// A line whose time does not fit goes to the next parser.
    must_fit: bool,
}

impl ParserSettings {
    pub(super) fn build(self) -> Result<Parser> {
        let Self(node) = self;
        if let Some((syslog, added)) = Syslog::from_settings(&node)? {
            return Ok(Parser { added: added_fields(added)?, ..syslog.into() });
        }
        let mut keys = match node.text() {
            Some(_) => Keys { format: Some(node.parse()?), ..Keys::default() },
            None => node.parse()?,
        };
        let mut types = Vec::new();
        let (format, stock_time) = keys.take_format(&node.span, &mut types)?;
        keys.refuse_leftovers()?;

        // Imported files often name fields that their patterns lack, to no effect.
        let (quirks, is_open) = (keys.quirks, !keys.decode.is_empty());
        let check = |field: &str, span: &Span| {
            if quirks != Quirks::None
                || is_open
                || format.may_give(field)
                || keys.add.contains_key(field)
            {
                return Ok(());
            }
            Err(span.error(format!("this parser gives no field {field:?}")))
        };
        for (field, kind) in keys.types {
            check(&field, &kind.span)?;
            let named = Type::named(&kind.value, quirks).map_err(|cause| kind.span.error(cause))?;
            types.insert(0, (field, named));
        }
        let unwritten = || Spanned { value: TimeKeys::default(), span: node.span.clone() };
        let time = keys.time.or_else(|| stock_time.map(|_| unwritten())).map(|time| {
            let field = time.value.build(stock_time, quirks, &time.span)?;
            check(&field.name, &time.span).map(|()| field)
        });
        let time = time
            .transpose()?
            .filter(|time| quirks != Quirks::Fluentd || format.may_give(&time.name));
        let refiner = Refiner::new(types, time, keys.nulls, &format, quirks);
        let decoders = decoders(keys.decode, &format, quirks)?;
        Ok(Parser { format, added: added_fields(keys.add)?, refiner, decoders, quirks })
    }
}

fn added_fields(written: BTreeMap<String, Node>) -> Result<Vec<(String, Option<String>)>> {
    let added = written.into_iter().map(|(key, value)| match value.content {
        Content::Null => Ok((key, None)),
        _ => Ok((key, Some(value.parse()?))),
    });
    added.collect()
}

impl Keys {
    /// Takes the keys that have a meaning for the format. A grok pattern may add to `types`.
    fn take_format(
        &mut self,
        span: &Span,
        types: &mut Vec<(String, Type)>,
    ) -> Result<(Format, Option<StockTime>)> {
        let texts = [&self.format, &self.regex, &self.grok].into_iter().flatten().count();
        if texts + self.csv.iter().chain(&self.split).count() + self.whole.iter().count() != 1 {
            return Err(span.error(
                "a parser needs just one of `format`, `regex`, `grok`, `csv`, `split` and `whole`",
            ));
        }
        if let Some(columns) = self.csv.iter().chain(&self.split).find(|it| it.value.is_empty()) {
            return Err(columns.span.error("name at least one column"));
        }
        let format = if let Some(name) = self.format.take() {
            return self.named(&name);
        } else if let Some(pattern) = self.regex.take() {
            self.pattern(&pattern.value, &pattern.span, EmptyValues::Keep)?
        } else if let Some(text) = self.grok.take() {
            let own = self.patterns.take().map(|own| own.value).unwrap_or_default();
            let pattern = grok::expand(&text.value, &own, self.quirks, types)
                .map_err(|cause| text.span.error(cause))?;
            self.pattern(&pattern, &text.span, self.usual_empty_values())?
        } else if let Some(columns) = self.csv.take() {
            self.columns(columns)?
        } else if let Some(names) = self.split.take() {
            Format::Columns(Columns { names: names.value, delimiter: self.tab_or_delimiter() })
        } else {
            Format::Whole(self.whole.take().unwrap_or_default())
        };
        Ok((format, None))
    }

    /// For grok and the formats that have a name.
    fn usual_empty_values(&self) -> EmptyValues {
        if self.quirks == Quirks::Fluentd { EmptyValues::Keep } else { EmptyValues::Skip }
    }

    fn tab_or_delimiter(&mut self) -> String {
        self.delimiter.take().map_or("\t".to_owned(), |text| text.value)
    }

    fn labeled(&mut self) -> Format {
        let text = Delimiter::Text(self.tab_or_delimiter());
        Format::Labeled(Labeled {
            delimiter: self
                .delimiter_pattern
                .take()
                .map_or(text, |it| Delimiter::Pattern(it.value)),
            after_label: self.label_delimiter.take().map_or(":".to_owned(), |text| text.value),
        })
    }

    fn named(&mut self, name: &Spanned<String>) -> Result<(Format, Option<StockTime>)> {
        let Some((layout, time)) = stock::find(&name.value, self.quirks) else {
            let hint = match name.value.as_str() {
                "regex" | "grok" => format!("write {{ {}: PATTERN }}", name.value),
                "csv" => "write { csv: [COLUMN, ...] }".to_owned(),
                other => suggestion(other, &stock::names()),
            };
            return Err(name.span.error(format!("unknown format {:?}; {hint}", name.value)));
        };
        let format = match layout {
            Layout::Json => Format::Json,
            Layout::Ltsv if self.quirks == Quirks::Fluentd => self.labeled(),
            Layout::Ltsv => Format::Ltsv,
            Layout::Logfmt => Format::Logfmt(Logfmt {
                bare_keys: self.bare_keys.take().is_none_or(|allowed| allowed.value),
                is_raw: self.quirks == Quirks::FluentBit && !self.types.is_empty(),
            }),
            Layout::Pattern(pattern) => {
                self.pattern(&pattern, &name.span, self.usual_empty_values())?
            }
        };
        Ok((format, time))
    }

    fn pattern(&mut self, pattern: &str, span: &Span, default: EmptyValues) -> Result<Format> {
        let regex = Regex::new(pattern).map_err(|cause| span.error(cause))?;
        if regex.group_names().flatten().next().is_none() {
            return Err(span.error(
                "the pattern has no named group, such as (?<level>\\w+) or grok's %{WORD:level}, so it gives no fields",
            ));
        }
        Ok(Format::Regex(regex, self.empty_values.take().map_or(default, |empty| empty.value)))
    }

    fn columns(&mut self, columns: Spanned<Vec<String>>) -> Result<Format> {
        let delimiter =
            self.delimiter.take().map_or(Ok(b','), |text| match *text.value.as_bytes() {
                [byte] if byte != b'"' => Ok(byte),
                _ => Err(text.span.error("expected one ASCII character, other than a quote")),
            })?;
        let skips_empty =
            self.empty_values.take().is_some_and(|empty| empty.value == EmptyValues::Skip);
        Ok(Format::Csv(Csv { columns: columns.value, delimiter, skips_empty }))
    }

    fn refuse_leftovers(&self) -> Result<()> {
        fn refuse<T>(key: &Option<Spanned<T>>, message: &str) -> Result<()> {
            key.as_ref().map_or(Ok(()), |key| Err(key.span.error(message)))
        }
        refuse(&self.patterns, "`patterns` is only for grok")?;
        refuse(&self.delimiter, "`delimiter` is only for CSV, `split` and Fluentd's LTSV")?;
        refuse(&self.delimiter_pattern, "`delimiter_pattern` is only for Fluentd's LTSV")?;
        refuse(&self.label_delimiter, "`label_delimiter` is only for Fluentd's LTSV")?;
        refuse(&self.empty_values, "`empty_values` is only for patterns and CSV")?;
        refuse(&self.bare_keys, "`bare_keys` is only for logfmt")
    }
}

impl TimeKeys {
    fn build(self, stock: Option<StockTime>, quirks: Quirks, span: &Span) -> Result<TimeField> {
        let stock = stock.unwrap_or(StockTime::PLAIN);
        let (partial, like_fluent_bit) = (self.strict == Some(false), quirks == Quirks::FluentBit);
        let like_fluentd = quirks == Quirks::Fluentd;
        let (zone, few_zone_names) = (self.zone, like_fluentd);
        let rules = TimeRules {
            zone,
            partial,
            like_fluent_bit,
            like_fluentd,
            few_zone_names,
            only_real_days: false,
        };
        let parser = |format: &str, span: &Span| {
            TimeReader::new(format, &rules).map_err(|cause| span.error(cause))
        };
        let readers: Result<Vec<_>> = match self.format {
            Some(formats) if formats.is_empty() => Err(span.error("name at least one time format")),
            Some(formats) => {
                formats.iter().map(|format| parser(&format.value, &format.span)).collect()
            }
            None => stock.formats.iter().map(|format| parser(format, span)).collect(),
        };
        Ok(TimeField {
            name: self.field.unwrap_or_else(|| stock.field.to_owned()),
            readers: readers?,
            keep: self.keep.unwrap_or(stock.keep),
            is_lenient: partial && like_fluent_bit,
            must_fit: self.must_fit,
        })
    }
}

fn decoders(
    written: Vec<Spanned<Decoder>>,
    format: &Format,
    quirks: Quirks,
) -> Result<Option<Decoders>> {
    for Spanned { value: decoder, span } in written.iter().filter(|_| quirks != Quirks::FluentBit) {
        if decoder.merge && decoder.encoding != Encoding::Json {
            return Err(span.error("only JSON has members to merge"));
        }
        if !format.may_give(&decoder.field) {
            return Err(span.error(format!("this parser gives no field {:?}", decoder.field)));
        }
    }
    let all: Vec<_> = written.into_iter().map(|decoder| decoder.value).collect();
    Ok((!all.is_empty()).then_some(Decoders(all)))
}
