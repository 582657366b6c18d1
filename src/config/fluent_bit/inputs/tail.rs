//! The input `tail`.

use crate::config::build::Map;
use crate::config::fluent_bit::document::Kind;
use crate::config::fluent_bit::section::{Section, Text};
use crate::config::fluent_bit::{Context, filters, parsers};
use crate::config::{file_patterns, tail};

/// Keeps the lines of files apart while they are joined, where no `path_key` does.
const STREAM_KEY: &str = "logweir_tail_path";

const TUNING: &[&str] = &[
    "refresh_interval",
    "watcher_interval",
    "progress_check_interval",
    "progress_check_interval_nsec",
    "static_batch_size",
    "event_batch_size",
    "file_cache_advise",
    "inotify_watcher",
    "windows.path_encoding",
    "ignore_active_older_files",
    "skip_long_lines",
    "truncate_long_lines",
    "db.*",
    // These do nothing without `docker_mode` and `multiline`.
    "docker_mode_*",
    "multiline_flush",
    "parser_*",
];

pub fn lower(section: &mut Section<'_>, context: &Context<'_>, number: usize) -> (Map, Vec<Map>) {
    let positions = positions(section, context, number);
    refuse_others(section);
    section.ignore(TUNING);
    let patterns =
        |list: &Text| Vec::from_iter(list.items(",").map(|path| file_patterns::of_c(&path)));
    let (path, key) = (section.required("path"), section.text_or("key", "log"));
    let (path_key, offset_key) = (section.text("path_key"), section.text("offset_key"));
    let lists = section.all("multiline.parser");
    let stream_key = path_key.clone().unwrap_or_else(|| key.span.text(STREAM_KEY));
    let kept = Vec::from_iter(path_key.iter().chain(&offset_key).cloned());
    let mut steps = filters::join_lines(&lists, &key, &stream_key, kept, section, context);
    let joins = !steps.is_empty();
    if joins && path_key.is_none() {
        let rule = section.map().with("remove", vec![STREAM_KEY]);
        steps.push(section.map().with("rules", vec![rule]).under("modify"));
    }
    // With a multiline parser, Fluent Bit does not use this one.
    let parser = section.text("parser").filter(|_| !joins);
    let parser = parser.and_then(|name| parsers::lower(&name, context));
    let settings = section
        .map()
        .maybe("paths", path.as_ref().map(patterns))
        .maybe("exclude", section.text("exclude_path").as_ref().map(patterns))
        .maybe("folder", path.and_then(|path| tail::folder(&path, ",")))
        .with("tag", section.text_or("tag", &format!("tail.{number}")))
        .maybe("tag_pattern", section.text("tag_regex"))
        .maybe("start", (!section.is_on("read_from_head")).then_some("end"))
        .maybe("ignore_older", section.period("ignore_older"))
        .maybe("unmatched", parser.as_ref().map(|_| "emit"))
        .maybe("parsers", parser.map(|parser| vec![parser]))
        .with("text_key", key)
        .with("keep_empty_lines", !section.is_on("skip_empty_lines"))
        .maybe("path_key", if joins { Some(stream_key) } else { path_key })
        .maybe("offset_key", offset_key)
        .maybe("rotate_wait", section.period("rotate_wait"))
        .with("positions", positions)
        .maybe("fluent_bit_db", section.text("db").map(|db| context.file(db)))
        .with("quirks", "fluent_bit");
    (settings.under("tail"), steps)
}

fn refuse_others(section: &mut Section<'_>) {
    section.refuse_if_on("docker_mode", "use `multiline.parser docker`");
    section.refuse_if_on("multiline", "use `multiline.parser`, and then a `parser` filter");
    section.refuse_if_on("exit_on_eof", "logweir runs until it is stopped; leave it out");
    section.refuse(&["unicode.encoding", "generic.encoding"], "write the files in UTF-8");
    let key = "read_newly_discovered_files_from_head";
    if section.flag(key) == Some(false) {
        let text =
            format!("`{key} off` is not supported; use `ignore_older` to pass over old files");
        section.report.error(&section.span, text);
    }
}

/// Inputs may share a `db`, and even a tag.
fn positions(section: &Section<'_>, context: &Context<'_>, number: usize) -> String {
    let name = |section: &Section<'_>| {
        let place = section.peek("db").or(section.peek("path"));
        tail::positions([place.as_ref(), section.peek("tag").as_ref()])
    };
    let own = name(section);
    match context.sections(Kind::Input).iter().take(number).filter(|it| name(it) == own).count() {
        0 => own,
        twins => format!("{own}.{twins}"),
    }
}
