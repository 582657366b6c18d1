//! Fluentd's fluent.conf, lowered into logweir's own model.
//!
//! The top of the file and each label become a route. Each plugin's function takes all the keys
//! that the real plugin has from its `Section`. So a key that is left over is one that Fluentd
//! passes over too, and gets a warning, unless it is meant as one of the `guards`.

mod context;
mod data_dir;
mod document;
mod dump;
mod embedded;
mod filters;
mod guards;
mod inputs;
mod outputs;
mod parsers;
mod routes;
mod section;
mod syntax;
mod system;
mod tag_pattern;

use std::path::Path;

use self::context::Context;
use self::document::Document;
pub use self::outputs::output_plugins;
use self::section::{Report, Section};
use super::build::IntoNode;
use super::{Lowered, Purpose, first_line};
use crate::settings::Result;

/// `None` for a file of another dialect. Fluent Bit's may start with `@include` too.
pub fn read(path: &Path, text: &str) -> Option<Document> {
    let first = first_line(text)?;
    let has_yaml_key = first.split_whitespace().next().is_some_and(|word| word.ends_with(':'));
    if has_yaml_key || first.starts_with(['[', '{', '-', '%']) {
        return None;
    }
    let document = Document::read(path, text);
    let entries = &document.root.entries;
    let has_section =
        first.starts_with('<') || entries.iter().any(|(key, _)| key.value.starts_with('<'));
    let includes_nothing = first.starts_with("@include") && entries.is_empty();
    (has_section || includes_nothing).then_some(document)
}

pub fn lower(document: &Document, purpose: Purpose) -> Result<Lowered> {
    // Sections that were misread would only add false complaints.
    crate::settings::Error::all(document.errors.clone())?;
    let report = Report::new(document, &[], &[], purpose);
    for pattern in &document.unmatched_includes {
        report.warning(&pattern.span, format!("no file matches {:?}", pattern.value));
    }
    let (mut root, span) = (Section::new(&document.root, &report), &document.root.span);
    let mut context = Context::new(span);
    system::lower(&mut root, &mut context);
    routes::lower(root, &mut context);
    inputs::add_own_log(&mut context);

    let root_dir = context.root_dir.as_ref();
    if let Some(path) = root_dir.and_then(|root| data_dir::apart_from(root, &context.buffer_paths))
    {
        let warning =
            "`root_dir` is on another volume, and the buffer goes there unless --data-dir is given";
        report.warning(&path.span, warning);
    }
    let outputs = context.plugins.iter().filter(|it| it.category == "output" && !it.is_steps);
    let outputs: Vec<_> = outputs.filter_map(|plugin| plugin.name.as_deref()).collect();
    let data_dir =
        context.root_dir.clone().or_else(|| data_dir::beside(&context.buffer_paths, &outputs));
    let Context { top, inputs, routes, outputs, monitoring, plugins, .. } = context;
    let top = top.maybe("data_dir", data_dir);
    let top = top.with("http", false);
    let root = top.with("inputs", inputs).with("routes", routes).with("outputs", outputs);
    let root = root.maybe("fluentd", monitoring.finish(plugins, span));
    Ok(Lowered {
        root: report.without_secret_variables(root.into_node(span)),
        remarks: report.finish()?,
        masked_original: Some(dump::of(document)),
    })
}
