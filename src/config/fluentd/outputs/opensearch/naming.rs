//! The name of the index or data stream.

use super::parameters::{Parameters, USUAL_DATE};
use super::{Flavor, Form};
use crate::config::build::{self, Map, timeless_literal};
use crate::config::fluentd::outputs::Buffering;
use crate::config::fluentd::section::{Section, Text};

pub struct Names {
    pub settings: Map,
    /// The template for the name.
    pub index: Text,
    /// That of `index_name`, which rollover uses also where it names no index.
    pub plain: Text,
    pub logstash: Option<Logstash>,
    /// The date in the name comes from `@timestamp` or `time_key`.
    pub is_dated_by_fields: bool,
}

/// Templates for the parts of a name.
pub struct Logstash {
    pub prefix: Text,
    pub separator: String,
    pub date: String,
}

pub fn lower(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    buffering: &Buffering,
    flavor: Flavor,
) -> Option<Names> {
    let is_stream = flavor.form == Form::DataStream;
    let plain = match is_stream {
        true => section.required("data_stream_name")?,
        false => section.text_or("index_name", "fluentd"),
    };
    let (logstash, is_utc) =
        (logstash(section, parameters), section.flag("utc_index") != Some(false));
    let today = date_math(&plain).filter(|_| logstash.is_none());
    let plain = match (&today, &logstash) {
        (Some([before, after]), _) => {
            let [before, after] = [before, after].map(|text| parameters.template(section, text));
            before.map(|before| format!("{before}%Y.%m.%d{}", after.value))
        }
        // Its placeholders are of no use then, and deserve neither warnings nor steps.
        (_, Some(_)) if section.peek("deflector_alias").is_none() => {
            plain.map(|name| timeless_literal(&name))
        }
        _ => parameters.template(section, &plain),
    };
    let index = logstash.as_ref().map_or(plain.clone(), |Logstash { prefix, separator, date }| {
        prefix.clone().map(|prefix| format!("{prefix}{separator}{date}"))
    });

    let mut settings =
        section.map().with(if is_stream { "data_stream" } else { "index" }, index.clone());
    let has_date = index.value.replace("%%", "").contains('%');
    if has_date {
        settings.add("index_time", if today.is_some() { "received" } else { "record" });
    }
    // With the chunk key `time`, Fluentd has filled in even `logstash_dateformat` from the chunk.
    if has_date && parameters.has_time() && today.is_none() {
        let zone = (buffering.uses_utc == Some(false)).then(|| buffering.zone.clone());
        settings = settings.maybe("time_zone", zone).maybe("time_slice", buffering.timekey.clone());
    } else if has_date && logstash.is_some() && !is_utc {
        settings.add("time_zone", "as_written");
    }
    let settings = settings.maybe("index_field", section.text("target_index_key").map(dotted_path));
    let is_dated_by_fields = has_date && logstash.is_some() && !parameters.has_time();
    Some(Names { settings, index, plain, logstash, is_dated_by_fields })
}

fn logstash(section: &mut Section<'_>, parameters: &mut Parameters<'_>) -> Option<Logstash> {
    let span = section.span.clone();
    let mut part = |key, usual: &str| section.verbatim(key).unwrap_or_else(|| span.text(usual));
    let prefix = part("logstash_prefix", "logstash");
    let separator = timeless_literal(&part("logstash_prefix_separator", "-").value);
    let date = part("logstash_dateformat", USUAL_DATE);
    if !section.is_on("logstash_format") {
        return None;
    }
    let mut date = parameters.template(section, &date).value;
    if !parameters.has_time() {
        date = date.replace("%%", "%");
    }
    Some(Logstash { prefix: parameters.template(section, &prefix), separator, date })
}

/// The text around the day in `<logs-{now/d}>`, which the server would fill in.
fn date_math(name: &Text) -> Option<[Text; 2]> {
    let (before, after) = name.value.strip_prefix('<')?.strip_suffix('>')?.split_once("{now/d}")?;
    Some([before, after].map(|text| name.span.text(text)))
}

/// The field path for a key, or for several with dots between them.
pub fn dotted_path(written: Text) -> Text {
    if written.value.contains('.') { build::nested_keys(&written) } else { build::key(&written) }
}
