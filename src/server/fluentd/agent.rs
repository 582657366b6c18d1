//! The pages of Fluentd's `monitor_agent`, and the records that it can emit.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Monitor;
use super::plugins::{Plugin, Report};
use crate::config::MAIN_ROUTE;
use crate::event::Tag;
use crate::input::{self, Input, Started};
use crate::intake::Port;
use crate::net::http::{Response, response};
use crate::net::{Address, Peer};
use crate::route::{Action, Target};
use crate::server::Desk;
use crate::server::endpoints::{JSON, TEXT};
use crate::server::status::Status;
use crate::settings::{Period, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MonitorAgent")]
pub(super) struct Settings {
    /// Where it listens.
    pub listen: Address,
    /// Whether answers hold each plugin's settings. Default: `true`.
    #[serde(rename = "include_config")]
    pub config: Option<bool>,
    /// Whether answers hold each output's retry state. Default: `true`.
    #[serde(rename = "include_retry")]
    pub retry: Option<bool>,
    /// Makes a record of each plugin at intervals.
    pub emit: Option<Emit>,
    /// It answers with no plugins, and stays closed if its port is taken.
    #[serde(default)]
    pub spare: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Emit {
    /// The tag of the records.
    tag: Tag,
    /// The interval. Default: `60s`.
    every: Option<Period>,
    /// The route that they enter. Default: `main`.
    pub route: Option<Spanned<String>>,
}

/// Which of a plugin's optional members are.
#[derive(Clone, Copy)]
pub struct Shown {
    pub config: bool,
    pub retry: bool,
}

/// This reads the disk.
pub fn respond(path: &str, query: &str, usual: Shown, is_spare: bool, status: &Status) -> Response {
    let asked = |keys: &[&str]| {
        let value =
            |key: &&str| form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == key);
        keys.iter().find_map(value).map(|(_, value)| value.into_owned())
    };
    let switch =
        |key, usual| asked(&[key]).map_or(usual, |value| matches!(&*value, "true" | "yes" | ""));
    let shown = Shown {
        config: switch("with_config", usual.config),
        retry: switch("with_retry", usual.retry),
    };
    let (page, is_json) = path.strip_suffix(".json").map_or((path, false), |page| (page, true));
    let (rows, whole): (Vec<Value>, fn(_) -> Value) = match page {
        "/api/plugins" => {
            let by_tag =
                asked(&["tag"]).map(|tag| output_for(&tag, status).map(|plugin| &plugin.id.value));
            let (id, kind) = (asked(&["@id", "id"]), asked(&["@type", "type"]));
            let is_chosen = |plugin: &&Plugin| match (by_tag, &id, &kind) {
                (Some(found), ..) => found == Some(&plugin.id.value),
                (_, Some(id), _) => *id == plugin.id.value,
                (.., kind) => kind.as_ref().is_none_or(|kind| *kind == plugin.kind),
            };
            let chosen = status.monitor.plugins.iter().filter(|_| !is_spare).filter(is_chosen);
            (
                chosen.map(|plugin| describe(plugin, shown, status).into()).collect(),
                |rows| json!({ "plugins": rows }),
            )
        }
        "/api/config" => (vec![process(status)], |mut rows: Vec<_>| rows.remove(0)),
        _ => return response(StatusCode::NOT_FOUND, JSON, r#"{"message":"Not found"}"#),
    };
    match (is_json, asked(&["debug"])) {
        (true, Some(_)) => response(StatusCode::OK, JSON, format!("{:#}", whole(rows))),
        (true, None) => response(StatusCode::OK, JSON, whole(rows).to_string()),
        (false, _) => response(StatusCode::OK, TEXT, rows.iter().map(ltsv).collect::<String>()),
    }
}

fn describe(plugin: &Plugin, shown: Shown, status: &Status) -> Report {
    let mut report = plugin.report(&status.upkeep);
    if shown.config {
        let config = plugin.config.iter().flat_map(|config| config.0.iter().cloned());
        report.shift_insert(3, "config".to_owned(), config.collect());
    }
    if let Some(Value::Object(mut retry)) = report.shift_remove("retry").filter(|_| shown.retry) {
        retry.shift_remove("wait");
        report.insert("retry".to_owned(), retry.into());
    }
    report
}

/// The first output plugin outside the labels that takes the tag.
fn output_for<'s>(tag: &str, status: &'s Status) -> Option<&'s Plugin> {
    let main = status.table.routes.iter().find(|route| route.name == MAIN_ROUTE)?;
    main.steps.iter().filter(|step| step.takes(tag) == Ok(true)).find_map(|step| {
        let output = match &step.action {
            Action::To(targets) => match targets[..] {
                [Target::Output(output)] => Some(status.upkeep.deliveries.get(output)?.name()),
                _ => None,
            },
            _ => None,
        };
        status.monitor.plugins.iter().find(|plugin| plugin.is_output_at(&step.name, output))
    })
}

fn process(status: &Status) -> Value {
    json!({
        "pid": std::process::id(),
        "ppid": std::os::unix::process::parent_id(),
        "version": env!("CARGO_PKG_VERSION"),
        "config_path": status.monitor.config_path,
    })
}

fn ltsv(row: &Value) -> String {
    let field = |(key, value): (&String, &Value)| {
        let text = match value {
            Value::Object(_) => return None,
            Value::Null | Value::Array(_) => String::new(),
            Value::String(text) => text.replace(char::is_control, " "),
            other => other.to_string(),
        };
        Some(format!("{key}:{text}"))
    };
    row.as_object().into_iter().flatten().filter_map(field).collect::<Vec<_>>().join("\t") + "\n"
}

/// An input that gives a record for each plugin, at intervals.
#[derive(Clone)]
pub(super) struct Reporter {
    tag: Tag,
    every: Duration,
    desk: Arc<OnceLock<Desk>>,
}

impl Emit {
    pub fn reporter(&self, monitor: &Monitor) -> Reporter {
        let every = self.every.unwrap_or(Period::seconds(60)).0;
        Reporter { tag: self.tag.clone(), every, desk: monitor.desk.clone() }
    }
}

impl Input for Reporter {
    fn start(&self, port: Port, stop: CancellationToken) -> io::Result<Started> {
        let Self { tag, every, desk } = self.clone();
        let task = async move {
            while stop.run_until_cancelled(tokio::time::sleep(every)).await.is_some() {
                port.admission(Peer::LOCAL, &tag).await;
                let Some(status) = desk.get().map(Desk::status) else { continue };
                let (tag, shown) = (tag.clone(), Shown { config: false, retry: false });
                let records = move || {
                    let plugins = status.monitor.plugins.iter();
                    plugins
                        .map(|plugin| (tag.clone(), None, describe(plugin, shown, &status)))
                        .collect()
                };
                input::submit_own(&port, records).await;
            }
        };
        Ok(Started { address: None, task: Box::pin(task) })
    }
}
