//! The `<match>` sections, and the `<store>` and `<secondary>` sections within them.

mod added;
mod arrow_file;
mod buffer;
mod file;
pub mod format;
mod forward;
mod http;
mod label_router;
mod leftovers;
mod loki;
mod opensearch;
mod placeholders;
mod rewrite_tag_filter;
mod routing;
mod stdout;

pub use self::buffer::Buffering;
use self::leftovers::Leftovers;
pub use self::rewrite_tag_filter::Retag;
use super::context::{Context, Plugin};
use super::filters;
use super::filters::{prometheus, record_modifier};
use super::section::{Child, Section, Text};
use crate::config::added_outputs;
use crate::config::build::Map;

/// What the section of a plugin that delivers comes to.
pub struct Lowered {
    pub component: Map,
    /// Tells it from other outputs of its kind, and so keeps its queue when sections are moved.
    pub destination: String,
    /// What its records meet last.
    pub steps: Vec<Map>,
}

#[derive(Clone, Copy)]
enum Lower {
    /// With the chunk keys that hold where `<buffer>` names none. `None` follows an error.
    Output(&'static str, fn(&mut Section<'_>, &mut Buffering, &mut Context) -> Option<Lowered>),
    /// For a plugin that emits records again, or ends them. It gives steps without their `match`,
    /// past which no record may go on. `Context::emit_route` is where it emits.
    Steps(fn(&mut Section<'_>, &mut Context) -> Vec<Map>),
    Copy,
}

const PLUGINS: &[(&str, Lower)] = &[
    ("arrow_file", Lower::Output("tag", arrow_file::lower)),
    ("copy", Lower::Copy),
    ("detect_exceptions", Lower::Steps(filters::detect_exceptions::lower_output)),
    ("label_router", Lower::Steps(label_router::lower)),
    ("file", Lower::Output("time", file::lower)),
    ("forward", Lower::Output("tag", forward::lower)),
    ("http", Lower::Output("", http::lower)),
    ("loki", Lower::Output("", loki::lower)),
    ("null", Lower::Steps(routing::null)),
    ("opensearch", Lower::Output("tag", opensearch::PLAIN)),
    ("opensearch_data_stream", Lower::Output("tag", opensearch::DATA_STREAM)),
    ("opensearch_dynamic", Lower::Output("tag", opensearch::DYNAMIC)),
    ("elasticsearch", Lower::Output("tag", opensearch::ELASTIC)),
    ("elasticsearch_data_stream", Lower::Output("tag", opensearch::ELASTIC_DATA_STREAM)),
    ("elasticsearch_dynamic", Lower::Output("tag", opensearch::ELASTIC_DYNAMIC)),
    ("aws-elasticsearch-service", Lower::Output("tag", opensearch::AWS_ELASTIC)),
    ("parser", Lower::Steps(filters::parser::lower_output)),
    ("prometheus", Lower::Steps(prometheus::lower_output)),
    ("record_modifier", Lower::Steps(record_modifier::lower_output)),
    ("relabel", Lower::Steps(routing::relabel)),
    ("rename_key", Lower::Steps(filters::rename_key::lower_output)),
    ("retag", Lower::Steps(routing::retag)),
    ("rewrite_tag_filter", Lower::Steps(rewrite_tag_filter::lower)),
    ("route", Lower::Steps(routing::route)),
    ("secondary_file", Lower::Output("", file::lower_secondary)),
    ("stdout", Lower::Output("tag", stdout::lower)),
];

pub fn output_plugins() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|(name, _)| *name)
}

/// Where an output's section stands.
#[derive(Clone, Copy)]
struct Place<'p> {
    pattern: &'p Text,
    /// In a `<store ignore_error>`.
    is_optional: bool,
    /// In a `<secondary>`, which has the chunks and by default the type of its primary.
    primary: Option<(&'static str, &'p Buffering)>,
}

/// Gives the steps, each without its `match`.
pub fn lower_match(section: Section<'_>, pattern: &Text, context: &mut Context) -> Vec<Map> {
    lower(section, Place { pattern, is_optional: false, primary: None }, context)
}

pub fn consumes(step: &Map) -> bool {
    step.has("to") || step.has("drop")
}

fn lower(mut section: Section<'_>, place: Place<'_>, context: &mut Context) -> Vec<Map> {
    if let Some((kind, _)) = place.primary.filter(|_| section.peek("type").is_none()) {
        section.default_to("@type", kind);
    }
    let advice = || hand_over(place.pattern);
    let plugins = added_outputs::beside(PLUGINS, Lower::Output("", added::lower));
    let Some((plugin, lower)) = Context::plugin(&mut section, "output", &plugins, advice) else {
        return Vec::new();
    };
    let steps = match lower {
        Lower::Output(chunk_keys, lower) => {
            let leftovers = place
                .primary
                .map_or_else(|| Leftovers::of(plugin.kind, &section), |_| Leftovers::default());
            let mut buffering = match place.primary {
                Some((_, primary)) => primary.for_secondary(),
                None => Buffering::read(&mut section, chunk_keys),
            };
            context.output_kind = plugin.kind;
            match lower(&mut section, &mut buffering, context) {
                Some(lowered) => {
                    add_output(&mut section, plugin, lowered, &buffering, leftovers, place, context)
                }
                None => return Vec::new(),
            }
        }
        Lower::Steps(lower) => {
            let mut steps = lower(&mut section, context);
            context.add_steps_of(plugin, &mut steps);
            steps
        }
        Lower::Copy => {
            let mut steps = copy(&mut section, place, context);
            context.add_steps_of(plugin, &mut steps);
            steps
        }
    };
    section.ignore(&["slow_flush_log_threshold", "time_as_integer"]);
    section.finish_with_warnings();
    steps
}

fn hand_over(pattern: &Text) -> String {
    let lines = [
        format!("<match {}>", pattern.value.replace(char::is_control, " ")),
        "  @type forward\n    require_ack_response true".to_owned(),
        "  <server>\n      host REMAINING-FLUENTD\n      port 24224\n    </server>".to_owned(),
        "</match>".to_owned(),
    ];
    format!("keep it in a Fluentd, and hand its records over with:\n  {}", lines.join("\n  "))
}

fn add_output(
    section: &mut Section<'_>,
    plugin: Plugin,
    Lowered { component, destination, mut steps }: Lowered,
    buffering: &Buffering,
    leftovers: Leftovers,
    place: Place<'_>,
    context: &mut Context,
) -> Vec<Map> {
    // In Fluentd, an output that keeps its buffer's path keeps its records.
    let identity = match &buffering.path {
        Some(path) => format!("{} {}", path.value, context.route),
        None => format!("{destination} {} {}", context.route, place.pattern.value),
    };
    let digest = twox_hash::XxHash3_64::oneshot(identity.as_bytes()) as u32;
    let usual = format!("{}.{digest:08x}", plugin.kind);
    let name = context.names.reserve(plugin.id.as_ref().map_or(&usual, |id| &id.value));

    let secondary = section.child("secondary").map(|Child { section, .. }| {
        let (span, primary) = (section.span.clone(), Some((plugin.kind, buffering)));
        let mut steps = lower(section, Place { primary, is_optional: false, ..place }, context);
        close(&mut steps, &span);
        context.add_route(&format!("secondary.{name}"), steps)
    });
    let chunks = buffering.chunk_path(plugin.id.as_ref(), context.root_dir.as_ref());
    // Imported chunks meet the output's own steps too, so those have a route.
    let own_route = (!steps.is_empty()).then(|| {
        steps.push(section.map().with("to", name.clone()));
        context.add_route(&format!("into.{name}"), steps)
    });
    context.buffer_paths.extend(buffering.path.clone());
    let output = component
        .and(buffering.pacing(place.is_optional, secondary))
        .maybe("on_error", context.error_route.clone().filter(|_| !buffering.keeps_rejects))
        .maybe("fluentd_buffer", leftovers.settings(section.map(), chunks, own_route.clone()));
    context.outputs.add(&name, output);
    let step = section.map().with("to", own_route.unwrap_or(name.clone()));
    context.plugins.push(Plugin { name: Some(name), ..plugin });
    vec![step]
}

/// Makes a whole route of a plugin's steps.
fn close(steps: &mut Vec<Map>, span: &crate::settings::Span) {
    if !steps.last().is_some_and(consumes) {
        steps.push(Map::at(span).with("drop", true));
    }
}

fn copy(section: &mut Section<'_>, place: Place<'_>, context: &mut Context) -> Vec<Map> {
    section.ignore(&["deep_copy", "copy_mode"]);
    let stores = section.children("store");
    if stores.is_empty() {
        section.report.error(&section.span, "`copy` needs a <store>");
    }
    let mut targets: Vec<String> = Vec::new();
    for Child { argument, section, .. } in stores {
        if argument.value.contains("ignore_if_prev_success") {
            let advice = "a store's buffer always takes its records here; make this store the <secondary> of the one before";
            section.report.error(
                &argument.span,
                format!("`ignore_if_prev_success` is not supported: {advice}"),
            );
        }
        let is_optional = place.is_optional || argument.value.contains("ignore_error");
        let span = section.span.clone();
        let mut steps = lower(section, Place { is_optional, ..place }, context);
        // A step with a name stands for a plugin in the metrics, and so must stay.
        let plain = steps.first().filter(|first| !first.has("name"));
        let target = plain.and_then(|first| first.get("to")?.text()).map(str::to_owned);
        targets.push(target.unwrap_or_else(|| {
            let name = context.plugins.last().and_then(|plugin| plugin.name.clone());
            close(&mut steps, &span);
            context.add_route(&format!("store.{}", name.unwrap_or_default()), steps)
        }));
    }
    vec![section.map().with("to", targets)]
}
