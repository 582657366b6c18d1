//! Fluent Bit's files, classic and YAML, lowered into logweir's own model.
//!
//! Both formats are read into one `Document`. Each plugin's function then takes the keys that it
//! knows from its `Section`. No key is lost on the way: one that is left over is an error.

mod accessor;
mod api_server;
mod classic;
mod document;
mod filters;
mod inputs;
mod matching;
mod outputs;
mod parsers;
mod section;
mod service;
mod tls;
mod yaml;

use std::path::{Path, PathBuf};

use self::document::{Document, Kind};
pub use self::outputs::output_plugins;
use self::section::{Report, Section};
pub use self::yaml::is_yaml;
use super::build::{IntoNode, Map};
use super::names::{Taken, free_name};
use super::{Lowered, MAIN_ROUTE, Purpose, first_line};
use crate::settings::{Node, Result, Span, Spanned};

pub fn is_classic(text: &str) -> bool {
    first_line(text).is_some_and(|line| line.starts_with(['[', '@']))
}

pub fn lower(path: &Path, text: &str, purpose: Purpose) -> Result<Lowered> {
    let span = Span { file: path.into(), line: 1, column: 1 };
    let mut document = Document::new(span.folder());
    document.read(path, text);
    document.read_parser_files();
    let report = Report::new(&document, &document.errors, &document.notices, purpose);
    let mut context = Context::new(&document, &report, &span);

    let top = service::lower(&span, &mut context);
    let inputs = inputs::lower(&span, &mut context);
    let mut steps = filters::lower_all(&mut context);
    steps.extend(outputs::lower_all(&mut context));
    steps.push(Map::at(&span).with("name", "unmatched").with("drop", true));

    let Context { routes, outputs, http, .. } = context;
    let top = if http.is_empty() { top.with("http", false) } else { top.with("http", http) };
    let routes = Map::at(&span).with(MAIN_ROUTE, steps).and(routes);
    let root = top.with("inputs", inputs).with("routes", routes).with("outputs", outputs);
    let root = report.without_secret_variables(root.into_node(&span));
    Ok(Lowered { remarks: report.finish()?, root, masked_original: None })
}

/// What a plugin's function can see, and add besides its own result.
struct Context<'d> {
    document: &'d Document,
    report: &'d Report<'d>,
    /// Those besides the main one.
    routes: Map,
    outputs: Map,
    /// The addresses at which metrics are served.
    http: Vec<Node>,
    step_names: Taken,
    /// The name of the output plugin that is being read.
    output_kind: &'static str,
}

impl<'d> Context<'d> {
    fn new(document: &'d Document, report: &'d Report<'d>, span: &Span) -> Self {
        Self {
            document,
            report,
            routes: Map::at(span),
            outputs: Map::at(span),
            http: Vec::new(),
            step_names: Taken::of(&["unmatched"]),
            output_kind: "",
        }
    }

    fn sections(&self, kind: Kind) -> Vec<Section<'d>> {
        self.document.blocks(kind).map(|block| Section::new(block, self.report)).collect()
    }

    /// The absolute path of a file that a plugin names.
    fn file(&self, path: Spanned<String>) -> Spanned<String> {
        let found: PathBuf = self.document.locate(&path.value);
        path.map(|_| std::path::absolute(&found).unwrap_or(found).display().to_string())
    }

    /// A name that no route or output has yet, made of what a name may hold.
    fn free_name(&self, wanted: &str) -> String {
        free_name(wanted, |name| {
            name == MAIN_ROUTE || self.routes.has(name) || self.outputs.has(name)
        })
    }
}
