//! `elasticsearch_genid` and `opensearch_genid`, which differ in the order of a whole record's keys.

use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::Section;
use crate::expression::quote;

pub fn elasticsearch(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    lower(section, r#"record.keys.sort.map { |key| "|#{key}|#{record[key]}" }.join"#)
}

pub fn opensearch(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    lower(section, r#"record.map { |key, value| "|#{key}|#{value}" }.join"#)
}

fn lower(section: &mut Section<'_>, whole_record: &str) -> Vec<Map> {
    let key = section.text_or("hash_id_key", "_hash");
    let separator = quote(&section.verbatim("separator").map_or("_".to_owned(), |text| text.value));
    let hash = section.choice("hash_type", &["md5", "sha1", "sha256", "sha512"]).unwrap_or("sha1");
    let (keys, is_whole) =
        (section.list("record_keys").unwrap_or_default(), section.is_on("use_entire_record"));
    let mut seed = Vec::new();
    for (switch, part) in
        [("include_tag_in_seed", "tag"), ("include_time_in_seed", "time.to_i.to_s")]
    {
        seed.extend(section.is_on(switch).then(|| format!("{part} + {separator}")));
    }
    if !section.is_on("use_record_as_seed") {
        // It comes from the record's id, so a resend gets the same, which a random one would not.
        let rule = section.map().with("uuid", build::key(&key));
        return vec![section.map().with("modify", vec![rule])];
    }
    if keys.is_empty() && !is_whole {
        let message = "`use_record_as_seed` needs `record_keys` or `use_entire_record`";
        section.report.error(&section.span, message);
    }
    let values: Vec<_> = keys.iter().map(|key| format!("record[{}]", quote(&key.value))).collect();
    seed.push(match is_whole {
        true => whole_record.to_owned(),
        false => format!("[{}].join({separator})", values.join(", ")),
    });
    let code = format!("${{Digest::{}.base64digest({})}}", hash.to_uppercase(), seed.join(" + "));
    vec![section.map().with(&key.value, code).under("set").under("transform")]
}
