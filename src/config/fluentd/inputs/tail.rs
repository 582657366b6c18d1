//! The source `tail`.

use super::{Lowered, parse_section, parsers_of};
use crate::config::build;
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};
use crate::config::names::free_name;
use crate::config::{file_patterns, tail};

const TUNING: &[&str] = &[
    "pos_file_compaction_interval",
    "refresh_interval",
    "read_lines_limit",
    "read_bytes_limit_per_second",
    "enable_watch_timer",
    "enable_stat_watcher",
    "open_on_every_update",
    "skip_refresh_on_startup",
    "ignore_repeated_permission_error",
    "follow_inodes",
    "<group>",
];

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Option<Lowered> {
    section.ignore(TUNING);
    for key in ["encoding", "from_encoding"] {
        section.choice(key, &["utf-8", "ascii-8bit", "binary", "us-ascii", "ascii"]);
    }
    let (path, tag) = (section.required("path"), section.required("tag"));
    let delimiter = section.text_or("path_delimiter", ",").value;
    let wildcards: &[char] =
        match section.choice("glob_policy", &["backward_compatible", "extended", "always"]) {
            Some("extended") => &['*', '?', '['],
            Some("always") => &['*', '?', '[', '{'],
            _ => &['*'],
        };
    let patterns = |path: &Text| match path.value.contains(wildcards) {
        true => file_patterns::of_ruby(path),
        false => vec![path.clone().map(|path| glob::Pattern::escape(&path))],
    };
    let paths = path.iter().flat_map(|path| path.items(&delimiter));
    let paths = Vec::from_iter(paths.flat_map(|path| patterns(&path)));
    let exclude = Vec::from_iter(section.list("exclude_path").iter().flatten().flat_map(patterns));
    let has_dates = paths.iter().chain(&exclude).any(|path| path.value.contains('%'));
    let zone = Some(section.text_or("path_timezone", "local")).filter(|_| has_dates);

    let pos_file = section.text("pos_file");
    let identity = if pos_file.is_some() { [&pos_file, &None] } else { [&path, &tag] };
    let positions = tail::positions(identity.map(Option::as_ref));
    let positions = free_name(&positions, |name| context.positions.iter().any(|it| it == name));
    context.positions.push(positions.clone());

    let (mut parse, kind) = parse_section(section, "");
    // Beside a <parse> section, Fluentd still takes these from the source.
    for key in (1..=20).map(|number| format!("format{number}")) {
        section.text(&key).inspect(|part| parse.default_to(&key, &part.value));
    }
    let record_start =
        kind.contains("multiline").then(|| record_start(&mut parse, &kind)).flatten();
    let emits_unmatched = section.is_on("emit_unmatched_lines");
    let settings = section
        .map()
        .with("paths", paths)
        .unless_empty("exclude", exclude)
        .maybe("folder", path.as_ref().and_then(|path| tail::folder(path, &delimiter)))
        .maybe("path_zone", zone)
        .maybe("tag", tag)
        .maybe("start", (!section.is_on("read_from_head")).then_some("end"))
        .maybe("ignore_older", section.period("limit_recently_modified"))
        .maybe("parsers", parsers_of(parse, context))
        .maybe("unmatched", emits_unmatched.then_some("emit"))
        .maybe("text_key", emits_unmatched.then_some("unmatched_line"))
        .maybe("keep_empty_lines", emits_unmatched.then_some(true))
        .maybe("record_start", record_start)
        .maybe("record_timeout", section.period("multiline_flush_interval"))
        .maybe("path_key", section.text("path_key"))
        .maybe("rotate_wait", section.period("rotate_wait"))
        // Fluentd counts the line feed.
        .maybe(
            "max_record_size",
            section.size("max_line_size").map(|it| it.map(|it| build::size(it.max(2) - 1))),
        )
        .with("positions", positions)
        .maybe("fluentd_pos_file", pos_file.map(|file| context.file(file)))
        .with("quirks", "fluentd");
    Some(Lowered { component: settings.under("tail"), steps: Vec::new() })
}

fn record_start(parse: &mut Section<'_>, kind: &str) -> Option<Text> {
    let key = if kind == "multiline" { "format_firstline" } else { "multiline_start_regexp" };
    let start = parse.regexp(key);
    if start.is_none() {
        let advice = "give the pattern of a record's first line";
        parse.report.error(&parse.span, format!("`tail` needs `{key}` here; {advice}"));
    }
    start
}
