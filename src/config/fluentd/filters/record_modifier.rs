//! The filter and the output `record_modifier`.

use super::record_transformer::{record_pairs, ruby_template, sole_code};
use crate::config::build::{self, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text, field};
use crate::expression::{Compiler, literal_template, quote};

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    Modifier::new(section).steps(section, field)
}

/// Its `remove_keys` are never record accessors.
pub fn lower_output(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let mut modifier = Modifier::new(section);
    let mut steps = modifier.steps(section, build::key);
    if let Some(tag) = section.required("tag") {
        let retag = section.map().with("tag", modifier.template(section, &tag));
        let retag = modifier.setting(section, &[&tag]).and(retag);
        steps.push(retag.with("route", context.emit_route(section)).under("transform"));
    }
    steps
}

struct Modifier {
    compiler: Compiler,
    constants: Option<Text>,
}

impl Modifier {
    fn new(section: &mut Section<'_>) -> Self {
        let (mut compiler, constants) = (Compiler::new(true), section.text("prepare_value"));
        if let Some(text) = &constants {
            section.checked(compiler.define(&text.value).map_err(|cause| text.span.error(cause)));
        }
        Self { compiler, constants }
    }

    fn steps(&mut self, section: &mut Section<'_>, path: fn(&Text) -> Text) -> Vec<Map> {
        check_encoding(section);
        let (removed, kept) = (section.list("remove_keys"), section.list("whitelist_keys"));
        if removed.is_some() && kept.is_some() {
            section.report.error(&section.span, "give either `remove_keys` or `whitelist_keys`");
        }
        let (pairs, mut set) = (record_pairs(section), section.map());
        for (key, text) in &pairs {
            set.add(&literal_template(&key.value), self.template(section, text));
        }
        let values: Vec<_> = pairs.iter().map(|(_, value)| value).collect();
        let removed = removed.filter(|keys| !keys.is_empty());
        let edit = section
            .map()
            .maybe("in_place", (!set.is_empty()).then_some(true))
            .unless_empty("set", set)
            .maybe("keep", kept)
            .maybe("remove", removed.map(|keys| keys.iter().map(path).collect::<Vec<_>>()));
        let edit = (!edit.is_empty()).then(|| self.setting(section, &values).and(edit));
        let replacements = section.children("replace").into_iter().filter_map(replacement);
        edit.into_iter().chain(replacements).map(|settings| settings.under("transform")).collect()
    }

    /// The settings that give `values` their meaning.
    fn setting(&self, section: &Section<'_>, values: &[&Text]) -> Map {
        let names_time = |text: &&Text| text.value.contains("${") && text.value.contains("time");
        let map = section.map().maybe("constants", self.constants.clone());
        map.maybe("time_is_number", values.iter().any(names_time).then_some(true))
    }

    fn template(&mut self, section: &Section<'_>, text: &Text) -> Text {
        if !text.value.contains("${") {
            return text.clone();
        }
        let code = sole_code(&text.value);
        text.span.text(ruby_template(section, &mut self.compiler, text, code, ["\"", "\""]))
    }
}

/// Text is UTF-8 already, and outputs replace what is not.
fn check_encoding(section: &mut Section<'_>) {
    let is_utf8 = |name: &str| name.eq_ignore_ascii_case("utf-8");
    let Some(text) = section.text("char_encoding") else { return };
    if text.value.eq_ignore_ascii_case("ascii-8bit:utf-8") {
        let notice = "valid UTF-8 stays as it is; Fluentd replaces each byte that is not ASCII";
        section.report.notice(&text.span, notice);
    } else if !text.value.split(':').all(is_utf8) {
        let advice = "`char_encoding` can only be utf-8 here; convert the text at its sender";
        section.report.error(&text.span, advice);
    }
}

fn replacement(Child { mut section, .. }: Child<'_>) -> Option<Map> {
    let [key, pattern] = ["key", "expression"].map(|key| section.required(key));
    let new = section.verbatim("replace").or_else(|| section.required("replace"));
    let map = section.map();
    section.finish_with_warnings();
    let (place, pattern, new) = (format!("record[{}]", quote(&key?.value)), pattern?, new?);
    let code = pattern.map(|text| {
        let bare = text.strip_prefix('/').and_then(|inner| inner.strip_suffix('/'));
        let (pattern, new) = (quote(bare.unwrap_or(&text)), quote(&new.value));
        format!("{place} &&= {place}.gsub(Regexp.new({pattern}), {new})")
    });
    Some(map.with("run", code))
}
