//! The parsers `grok` and `multiline_grok`. A line that no pattern matches becomes a `message`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::values::Reading;
use super::{Needs, adding};
use crate::codec::text::grok_definitions;
use crate::config::build::Map;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text};
use crate::event::Regex;
use crate::settings::{files, read_text};

pub fn lower(
    section: &mut Section<'_>,
    is_multiline: bool,
    needs: Needs,
    context: &Context,
) -> Vec<Map> {
    // It tells `tail` where a record starts, and here the text is whole already.
    section.ignore(&["multiline_start_regexp"]);
    let own =
        section.text("custom_pattern_path").map(|path| own_patterns(section, &context.file(path)));
    let (own, name_key) = (own.filter(|own| !own.is_empty()), section.text("grok_name_key"));
    let start = |pattern: Text| {
        let flag = if is_multiline { "(?m)" } else { "" };
        let pattern = pattern.map(|text| format!("{flag}{}", Regex::bare(&text)));
        Map::at(&pattern.span).with("grok", pattern).maybe("patterns", own.clone())
    };
    let named = |parser: Map, name: &str| match &name_key {
        Some(key) => adding(parser, key, name),
        None => parser,
    };
    // A pattern that it names may give the time, but none that is built in calls it `time`.
    let field_names = |section: &Section<'_>, pattern: &Text| {
        let is_usual =
            own.is_none() && section.peek("time_key").is_none_or(|key| key.value == "time");
        is_usual.then(|| pattern.value.clone())
    };
    let mut parsers = Vec::new();
    if let Some(pattern) = section.text("grok_pattern") {
        pass_over_types(section, &pattern);
        let names = field_names(section, &pattern);
        let rest = Reading { pattern: names.as_deref(), ..Reading::new(needs) }.lower(section);
        parsers.push(named(start(pattern).and(rest), "grok_pattern"));
    } else {
        let shared = ["time_format", "timezone"].map(|key| (key, section.text(key)));
        let keeps_time = section.is_on("keep_time_key");
        for (position, Child { mut section, .. }) in
            section.children("grok").into_iter().enumerate()
        {
            let (Some(pattern), name) = (section.required("pattern"), section.text("name")) else {
                continue;
            };
            for (key, value) in
                shared.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
            {
                section.default_to(key, &value.value);
            }
            let keeps_time = section.is_on("keep_time_key") || keeps_time;
            section.default_to("keep_time_key", &keeps_time.to_string());
            let names = field_names(&section, &pattern);
            let time = Reading { pattern: names.as_deref(), ..Reading::new(needs) }
                .time(&mut section, false);
            let parser = start(pattern).maybe("time", time);
            parsers.push(match (name, &name_key) {
                (None, Some(key)) => {
                    named(parser, &position.to_string()).with_inner("types", &key.value, "integer")
                }
                (name, _) => named(parser, &name.map(|name| name.value).unwrap_or_default()),
            });
            section.finish_with_warnings();
        }
    }
    if parsers.is_empty() && !section.report.has_errors() {
        section.report.error(&section.span, "grok needs `grok_pattern` or a <grok> section");
    }
    let last = section.map().with("whole", "message");
    parsers.push(match section.text("grok_failure_key") {
        Some(key) => adding(last, &key, "No grok pattern matched"),
        None => last,
    });
    parsers
}

/// The types of a pattern's own fields replace `types`, even if they name none.
fn pass_over_types(section: &mut Section<'_>, pattern: &Text) {
    let names_a_field =
        |reference: &str| reference.split('}').next().is_some_and(|it| it.contains(':'));
    let has_own =
        !pattern.value.contains("(?<") || pattern.value.split("%{").skip(1).any(names_a_field);
    if let Some(types) = has_own.then(|| section.text("types")).flatten() {
        let warning =
            "as in Fluentd, this has no effect; write the type as in %{NUMBER:size:integer}";
        section.report.warning(&types.span, warning);
    }
}

/// From a file, or from each file in a folder.
fn own_patterns(section: &Section<'_>, path: &Text) -> Map {
    let (place, mut patterns) = (Path::new(&path.value), BTreeMap::new());
    let in_folder = files::matching(place, "*", false).unwrap_or_default();
    let mut files: Vec<PathBuf> = match files::exists(place) {
        true if place.is_dir() || !in_folder.is_empty() => {
            in_folder.into_iter().filter(|file| !file.is_dir()).collect()
        }
        true => vec![place.to_owned()],
        false => {
            section.report.warning(
                &path.span,
                format!("{:?} does not exist, so it adds no patterns", path.value),
            );
            Vec::new()
        }
    };
    files.sort();
    for file in files {
        let text = read_text(&file).map_err(|error| error.at(&path.span));
        let text = section.checked(text).unwrap_or_default();
        patterns.extend(
            grok_definitions(&text).map(|(name, pattern)| (name.to_owned(), pattern.to_owned())),
        );
    }
    patterns.into_iter().fold(Map::at(&path.span), |all, (name, pattern)| all.with(&name, pattern))
}
