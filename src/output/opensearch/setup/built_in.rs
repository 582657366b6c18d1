//! The template for logs that is built into the binary. It is a guest in the cluster.
//!
//! Only the matching template of the highest priority shapes an index, and any of them hides all
//! legacy ones. So this one has the lowest priority, is never updated, and stays out wherever it
//! could take an index from another template.

use opensearch::http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, ask, refusal};
use crate::event::Template;
use crate::output::opensearch::Settings;
use crate::output::opensearch::cluster::Cluster;
use crate::output::{DocumentShape, TimeFormat};

const LOGS: &str = include_str!("logs.json");

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuiltIn {
    Logs,
}

impl BuiltIn {
    /// Its text for this output, without patterns.
    pub fn text(self, output: &Settings) -> Result<String, &'static str> {
        if !matches!(output.time_format, TimeFormat::Rfc3339) {
            return Err("the built-in template needs the default `time_format`");
        }
        let mut body: Value = serde_json::from_str(LOGS).expect("a constant");
        let time_key = output.time_key.as_ref().map_or(DocumentShape::TIME_KEY, |key| &key.value);
        body["template"]["mappings"]["properties"][time_key] = json!({ "type": "date_nanos" });
        if output.data_stream.is_some() {
            body["data_stream"] = json!({});
        }
        Ok(format!("{body:#}"))
    }
}

/// An index name with `*` for each placeholder. `None` if that could be anybody's index.
pub fn pattern_for(name: &str) -> Option<String> {
    let dates = regex::Regex::new(r"%[-_0^#:]*\d*[A-Za-z]").expect("a constant");
    let widen = |piece: &str| match piece.starts_with("${") {
        true => "*".to_owned(),
        false => dates.replace_all(piece, "*").to_lowercase(),
    };
    let mut pattern: Vec<char> =
        Template::pieces(name).map(widen).collect::<String>().chars().collect();
    pattern.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    (pattern.first() != Some(&'*')).then(|| pattern.into_iter().collect())
}

/// Whether it is missing and would be in nobody's way. `index` is the one that is about to be made.
pub async fn is_wanted(cluster: &Cluster, name: &str, pattern: &str, index: &str) -> Outcome<bool> {
    let fields = "index_templates.name,index_templates.*.index_patterns,index_templates.*.priority";
    let listed = list(cluster, &format!("/_index_template?filter_path={fields}")).await?;
    let listed = || listed["index_templates"].as_array().into_iter().flatten();
    if let Some(own) = listed().find(|known| known["name"] == name) {
        if takes_any(&own["index_template"], index) {
            return Ok(false);
        }
        return Err(refusal(format!(
            "the template {name:?} exists and is for other indices, so give the built-in one another name"
        )));
    }
    let rival = listed().find(|known| {
        let template = &known["index_template"];
        let outranks = template["priority"].as_u64().is_some_and(|priority| priority > 0);
        takes_any(template, if outranks { index } else { pattern })
    });
    let legacy = list(cluster, "/_template?filter_path=*.index_patterns").await?;
    let legacy_rival =
        legacy.as_object().into_iter().flatten().find(|(_, it)| takes_any(it, pattern));
    let rival = rival.and_then(|known| known["name"].as_str());
    let rival = rival.or(legacy_rival.map(|(name, _)| name.as_str()));
    if let Some(rival) = rival {
        tracing::info!(
            destination = index,
            template = name,
            other = rival,
            "another template is there already, so the built-in one is left out"
        );
    }
    Ok(rival.is_none())
}

async fn list(cluster: &Cluster, path: &str) -> Outcome<Value> {
    let reply = ask(cluster, Method::Get, path, None).await?;
    // A cluster without any may answer 404.
    let is_list = reply.status.is_success() || reply.status == 404;
    serde_json::from_slice(&reply.body).ok().filter(|_| is_list).ok_or_else(|| {
        refusal(format!(
            "the cluster's templates cannot be listed ({}), so the built-in one might hide another",
            reply.status
        ))
    })
}

fn takes_any(template: &Value, names: &str) -> bool {
    let patterns = template["index_patterns"].as_array().into_iter().flatten();
    patterns.filter_map(Value::as_str).any(|pattern| overlap(pattern, names))
}

/// Whether some name fits both patterns.
fn overlap(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    // `meet[i][j]`: some text leads to byte `i` of `a` and to byte `j` of `b`.
    let mut meet = vec![vec![false; b.len() + 2]; a.len() + 2];
    meet[0][0] = true;
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            if !meet[i][j] {
                continue;
            }
            if a.get(i) == Some(&b'*') || b.get(j) == Some(&b'*') {
                (meet[i + 1][j], meet[i][j + 1]) = (true, true);
            } else if a.get(i) == b.get(j) {
                meet[i + 1][j + 1] = true;
            }
        }
    }
    meet[a.len()][b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_all_that_is_fixed_in_a_name() {
        for (name, expected) in [
            ("logs-%Y.%m.%d", Some("logs-*.*.*")),
            ("Logs-${$.a:-%x}-%Y%-m", Some("logs-*-*")),
            ("logs", Some("logs")),
            ("${tag}-logs", None),
            ("%Y", None),
        ] {
            assert_eq!(pattern_for(name).as_deref(), expected);
        }
    }

    #[test]
    fn patterns_overlap_if_a_name_fits_both() {
        for (a, b, expected) in [
            ("logs-*.*", "*", true),
            ("logs-*.*", "*-audit-*", true),
            ("logs-*", "logs-", true),
            ("a*c", "ab*", true),
            ("logs", "logs", true),
            ("logs", "logs-*", false),
            ("logs-*.*", "logs-audit", false),
            ("logs-*", "logstash-*", false),
            ("*-a", "*-b", false),
        ] {
            assert_eq!([overlap(a, b), overlap(b, a)], [expected; 2], "{a} {b}");
        }
    }
}
