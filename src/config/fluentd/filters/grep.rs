use crate::config::build::{Map, single_or_list};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, field};

/// The tests of one kind. All `<and>` sections of a filter count as one, and so do all `<or>`.
#[derive(Default)]
struct Tests {
    all: Vec<Map>,
    any: Vec<Map>,
}

pub fn lower(section: &mut Section<'_>, _: &mut Context) -> Vec<Map> {
    let (mut keep, mut drop) = (Tests::default(), Tests::default());
    keep.all.extend(numbered(section, "regexp").into_iter().chain(tests(section, "regexp")));
    drop.any.extend(numbered(section, "exclude").into_iter().chain(tests(section, "exclude")));
    for Child { name, mut section, .. } in section.children_of(&["and", "or"]) {
        let (kept, dropped) = (tests(&mut section, "regexp"), tests(&mut section, "exclude"));
        if !kept.is_empty() && !dropped.is_empty() {
            section
                .report
                .error(&section.span, format!("<{name}> takes either <regexp> or <exclude>"));
        }
        for (side, tests) in [(&mut keep, kept), (&mut drop, dropped)] {
            if name == "and" { &mut side.all } else { &mut side.any }.extend(tests);
        }
        section.finish_with_warnings();
    }
    let joined = |key, tests: Vec<Map>| (!tests.is_empty()).then(|| section.map().with(key, tests));
    keep.all.extend(joined("any", keep.any));
    drop.any.extend(joined("all", drop.all));
    let settings = section
        .map()
        .maybe("keep", single_or_list(keep.all))
        .maybe("drop", single_or_list(drop.any));
    if settings.is_empty() {
        section.report.warning(
            &section.span,
            "this filter has no <regexp> or <exclude>, so it passes every record",
        );
        return Vec::new();
    }
    vec![settings.under("grep")]
}

fn tests(section: &mut Section<'_>, name: &str) -> Vec<Map> {
    let test = |Child { mut section, .. }| {
        let field = section.field("key").or_else(|| section.required("key"));
        let pattern = section.regexp("pattern").or_else(|| section.required("pattern"));
        let test = section.map().maybe("field", field).maybe("text_matches", pattern);
        section.finish_with_warnings();
        test
    };
    section.children(name).into_iter().map(test).collect()
}

/// The form of v0.12: `regexp1 KEY PATTERN`, in which slashes are part of the pattern.
fn numbered(section: &mut Section<'_>, name: &str) -> Vec<Map> {
    let (keys, mut tests) = (section.keys(), Vec::new());
    for key in (1..=20).map(|number| format!("{name}{number}")).filter(|key| keys.contains(key)) {
        let Some(line) = section.required(&key) else { continue };
        let parts = line
            .value
            .split_once(' ')
            .ok_or_else(|| line.span.error("expected a key and a pattern"));
        let Some((key, pattern)) = section.checked(parts) else { continue };
        let test = Map::at(&line.span).with("field", field(&line.span.text(key)));
        tests.push(test.with("text_matches", format!("/{pattern}/")));
    }
    tests
}
