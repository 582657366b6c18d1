//! What a plugin's function can see, and add besides its own result.

use std::path::{Path, PathBuf};

use super::dump;
use super::inputs::Monitoring;
use super::section::{Section, Text};
use crate::config::MAIN_ROUTE;
use crate::config::build::Map;
use crate::config::names::Taken;
use crate::settings::files;
use crate::settings::{Span, suggestion};

pub const ERROR_LABEL: &str = "@ERROR";

/// One of the file's plugins, as Fluentd's monitoring lists it.
pub struct Plugin {
    pub id: Option<Text>,
    /// `input`, `filter` or `output`.
    pub category: &'static str,
    pub kind: &'static str,
    /// The input, first step or output that it became.
    pub name: Option<String>,
    pub is_steps: bool,
    /// Its keys, without secrets.
    pub config: Map,
}

pub struct Context {
    /// Settings at the top of the model.
    pub top: Map,
    pub inputs: Map,
    pub routes: Map,
    pub outputs: Map,
    pub monitoring: Monitoring,
    pub plugins: Vec<Plugin>,
    /// Fluentd's count of processes.
    pub workers: u64,
    pub root_dir: Option<Text>,
    /// Of the files and folders that outputs make.
    pub permissions: [Option<Text>; 2],
    pub buffer_paths: Vec<Text>,
    /// The `@type` of the output that is being read.
    pub output_kind: &'static str,
    /// The names under which `tail` sources keep their positions.
    pub positions: Vec<String>,
    /// That of the label that the plugin stands in.
    pub route: String,
    /// That of `<label @ERROR>`, if there is one and the plugin is not within it.
    pub error_route: Option<String>,
    /// Each with its route. Later ones hide earlier ones.
    pub labels: Vec<(String, String)>,
    /// Of routes and outputs.
    pub names: Taken,
    pub step_names: Taken,
    folder: PathBuf,
}

impl Context {
    pub fn new(span: &Span) -> Self {
        Self {
            top: Map::at(span),
            inputs: Map::at(span),
            routes: Map::at(span),
            outputs: Map::at(span),
            monitoring: Monitoring::default(),
            plugins: Vec::new(),
            workers: 1,
            root_dir: None,
            permissions: [None, None],
            positions: Vec::new(),
            buffer_paths: Vec::new(),
            output_kind: "",
            route: MAIN_ROUTE.to_owned(),
            error_route: None,
            labels: vec![("@ROOT".to_owned(), MAIN_ROUTE.to_owned())],
            // The last two have a meaning of their own after `on_error`.
            names: Taken::of(&[MAIN_ROUTE, "pass", "dead_letter"]),
            step_names: Taken::of(&[]),
            folder: span.folder().to_owned(),
        }
    }

    /// Adds a route whose last step takes every record, and gives its name.
    pub fn add_route(&mut self, wanted: &str, steps: Vec<Map>) -> String {
        let name = self.names.reserve(wanted);
        self.routes.add(&name, self.guarded(steps));
        name
    }

    /// Sends the failures of these steps to `<label @ERROR>`, unless they say otherwise.
    pub fn guarded(&self, steps: Vec<Map>) -> Vec<Map> {
        let guard = |step: Map| {
            let is_settled = ["to", "copy_to", "drop", "on_error"].iter().any(|key| step.has(key));
            step.maybe("on_error", self.error_route.clone().filter(|_| !is_settled))
        };
        steps.into_iter().map(guard).collect()
    }

    pub fn find_label(&self, label: &str) -> Option<String> {
        self.labels.iter().rfind(|(known, _)| known == label).map(|(_, route)| route.clone())
    }

    /// The route of the label that `key` names.
    pub fn label(&self, section: &mut Section<'_>, key: &str) -> Option<Text> {
        let label = section.text(key)?;
        let route = self.find_label(&label.value).ok_or_else(|| {
            let known: Vec<_> = self.labels.iter().map(|(label, _)| label).collect();
            let hint = suggestion(&label.value, &known);
            label.span.error(format!("there is no <label {}>; {hint}", label.value.escape_debug()))
        });
        Some(Text { value: section.checked(route)?, span: label.span })
    }

    /// Where a plugin emits records: its `@label`, or else the label that it stands in.
    pub fn emit_route(&self, section: &mut Section<'_>) -> String {
        self.label(section, "@label").map_or_else(|| self.route.clone(), |route| route.value)
    }

    /// The absolute path of a file to read: in the working directory as in Fluentd, or else beside
    /// the configuration.
    pub fn file(&self, path: Text) -> Text {
        let beside = self.folder.join(&path.value);
        let is_beside = !files::exists(Path::new(&path.value)) && files::exists(&beside);
        let found = if is_beside { beside } else { PathBuf::from(&path.value) };
        path.map(|_| std::path::absolute(&found).unwrap_or(found).display().to_string())
    }

    /// Takes `@type`, `@id` and `@log_level`, and looks the plugin up. If there is none, `advice`
    /// says what to do, and the other keys should not be judged.
    pub fn plugin<T: Copy>(
        section: &mut Section<'_>,
        category: &'static str,
        plugins: &[(&'static str, T)],
        advice: impl FnOnce() -> String,
    ) -> Option<(Plugin, T)> {
        let mut config = section.map();
        for (key, value) in section.keys().iter().filter_map(|key| Some((key, section.peek(key)?)))
        {
            config.add(key, dump::shown(key, &value, section.report.document));
        }
        let Some(kind) = section.reserved("type") else {
            section.report.error(&section.span, "the key `@type` is missing");
            return None;
        };
        let Some(&(kind, lower)) = plugins.iter().find(|(known, _)| *known == kind.value) else {
            let is_near = |known: &str| strsim::osa_distance(known, &kind.value.to_lowercase()) < 2;
            let advice = match plugins.iter().find(|(known, _)| is_near(known)) {
                Some((known, _)) => format!("did you mean `{known}`?"),
                None => advice(),
            };
            let message = format!("the {category} {:?} is not supported; {advice}", kind.value);
            section.report.error(&kind.span, message);
            return None;
        };
        section.ignore(&["@log_level", "log_level"]);
        Some((
            Plugin {
                id: section.reserved("id"),
                category,
                kind,
                name: None,
                is_steps: false,
                config,
            },
            lower,
        ))
    }

    /// Lists a plugin that became steps, and names the first after it.
    pub fn add_steps_of(&mut self, plugin: Plugin, steps: &mut [Map]) {
        let name = steps.first_mut().filter(|first| !first.has("name")).map(|first| {
            let usual = format!("{}.{}", self.route, plugin.kind);
            let name = self.step_names.reserve(plugin.id.as_ref().map_or(&usual, |id| &id.value));
            first.insert(0, "name", name.clone());
            name
        });
        self.plugins.push(Plugin { name, is_steps: true, ..plugin });
    }
}
