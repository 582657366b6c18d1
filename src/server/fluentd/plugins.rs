//! What Fluentd would say of a plugin, from the input, step or output that it became.
//!
//! Fluentd's chunks are batches here. Records that only wait for their batch to fill are the stage.
//! Once an output is down or behind, they are the queue, whose length is the requests that they need.

use std::collections::HashSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Upkeep;
use crate::config::Config;
use crate::metrics::{Metrics, Tally};
use crate::output::Figures;
use crate::route::{DROPPED_RECORDS, RouteTable};
use crate::settings::{Pairs, Result, Spanned, no_such};

/// Fluentd's `slow_flush_log_threshold`.
const SLOW_FLUSH: Duration = Duration::from_secs(20);
/// They hand records to other plugins, and Fluentd counts nothing for them.
const MULTI_OUTPUTS: [&str; 3] = ["copy", "label_router", "route"];

/// A plugin's members in `/api/plugins.json`, without its `config`.
pub type Report = Map<String, Value>;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Category {
    Input,
    Output,
    Filter,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    /// The plugin's id in metrics and answers.
    pub id: Spanned<String>,
    /// What sort of plugin it is.
    category: Category,
    /// Its `@type`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The input that it stands for.
    input: Option<Spanned<String>>,
    /// The step that it stands for.
    step: Option<Spanned<String>>,
    /// The output that it stands for.
    output: Option<Spanned<String>>,
    /// The settings that the agent shows.
    pub config: Option<Pairs<String, String>>,
    #[serde(skip)]
    entered: Option<Tally>,
}

pub fn connect(
    plugins: &mut [Plugin],
    config: &Config,
    table: &mut RouteTable,
    metrics: &Metrics,
) -> Result<()> {
    let find = |what: &str, name: &Option<Spanned<String>>, known: &[&String]| {
        let Some(name) = name else { return Ok(None) };
        known
            .iter()
            .position(|known| **known == name.value)
            .map(Some)
            .ok_or_else(|| name.span.error(no_such(what, &name.value, known)))
    };
    let inputs: Vec<_> = config.inputs.iter().map(|input| &input.name.value).collect();
    let outputs: Vec<_> = config.outputs.iter().map(|output| &output.name.value).collect();
    let mut steps: Vec<_> = table.routes.iter_mut().flat_map(|route| &mut route.steps).collect();
    let step_names: Vec<_> = steps.iter().map(|step| step.name.clone()).collect();
    let (step_names, mut ids): (Vec<_>, _) = (step_names.iter().collect(), HashSet::new());
    for plugin in plugins {
        if !ids.insert(plugin.id.value.clone()) {
            return Err(plugin
                .id
                .span
                .error(format!("another plugin has the id {:?}", plugin.id.value)));
        }
        find("input", &plugin.input, &inputs)?;
        find("output", &plugin.output, &outputs)?;
        if let Some(position) = find("step", &plugin.step, &step_names)? {
            plugin.entered = Some(steps[position].count_entering(metrics));
        }
    }
    Ok(())
}

impl Plugin {
    pub fn is_output_at(&self, step: &str, output: Option<&str>) -> bool {
        let is = |own: &Option<Spanned<String>>, name| {
            own.as_ref().is_some_and(|own| Some(&*own.value) == name)
        };
        self.category == Category::Output
            && (is(&self.step, Some(step)) || is(&self.output, output))
    }

    pub fn report(&self, upkeep: &Upkeep) -> Report {
        let is_output = self.category == Category::Output;
        let counts = is_output && !MULTI_OUTPUTS.contains(&self.kind.as_str());
        let mut report = members(json!({
            "plugin_id": self.id.value,
            "plugin_category": (["input", "output", "filter"][self.category as usize]),
            "type": self.kind,
            "output_plugin": counts,
            "retry_count": is_output.then_some(0),
        }));
        let total = |metric, label, name: &Option<Spanned<String>>| {
            name.as_ref().map_or(0, |name| upkeep.metrics.total_of(metric, label, &name.value))
        };
        let (records, batches) = self.entered.as_ref().map_or((0, 0), Tally::get);
        report.extend(members(match self.category {
            Category::Input => json!({
                "emit_records": total("logweir_input_records_total", "input", &self.input),
                "emit_size": total("logweir_input_bytes_total", "input", &self.input),
            }),
            Category::Filter => json!({
                "emit_records": records.saturating_sub(total(DROPPED_RECORDS, "step", &self.step)),
                "emit_size": 0,
            }),
            Category::Output if !counts => json!({}),
            Category::Output => json!({
                "emit_records": records,
                "emit_size": 0,
                "emit_count": batches,
                "write_count": 0,
                "rollback_count": 0,
                "slow_flush_count": 0,
                "flush_time_count": 0,
                "retry": {},
            }),
        }));
        let name = self.output.as_ref().map(|name| name.value.as_str());
        if let Some(delivery) = upkeep.deliveries.iter().find(|known| Some(known.name()) == name) {
            report.extend(of_delivery(&delivery.figures(SLOW_FLUSH)));
        }
        report
    }
}

fn of_delivery(figures: &Figures) -> Report {
    let now = jiff::Timestamp::now();
    let (stage, queue) = match figures.is_backed_up {
        true => ((0, 0), (figures.batches, figures.bytes)),
        false => ((figures.batches.min(1), figures.bytes), (0, 0)),
    };
    let mut report = members(json!({
        "buffer_queue_length": queue.0,
        "buffer_timekeys": [],
        "buffer_total_queued_size": figures.bytes,
        "retry_count": figures.failed_requests,
        "emit_records": figures.received.0,
        "emit_count": figures.received.1,
        "write_count": figures.requests,
        "rollback_count": figures.failed_requests,
        "slow_flush_count": figures.slow_requests,
        "flush_time_count": figures.request_time.as_millis() as u64,
        "buffer_stage_length": stage.0,
        "buffer_stage_byte_size": stage.1,
        "buffer_queue_byte_size": queue.1,
        "buffer_available_buffer_space_ratios": (figures.free_part * 1000.0).round() / 10.0,
    }));
    if let Some((oldest, newest)) = figures.arrivals {
        report.insert("buffer_oldest_timekey".to_owned(), oldest.seconds().into());
        report.insert("buffer_newest_timekey".to_owned(), newest.seconds().into());
    }
    if let Some(retrying) = &figures.retrying {
        let text = |time: jiff::Timestamp| time.strftime("%F %T +0000").to_string();
        let retry = json!({
            "start": text(now - retrying.since),
            "steps": retrying.failures - 1,
            "next_time": text(now + retrying.next_within),
            "wait": (retrying.since + retrying.next_within).as_secs_f64(),
        });
        report.insert("retry".to_owned(), retry);
    }
    report
}

fn members(value: Value) -> Report {
    match value {
        Value::Object(members) => members,
        _ => Report::new(),
    }
}
