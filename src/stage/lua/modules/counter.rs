//! The Rust half of `logweir.counter`.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use mlua::{Function, Lua, Value, Variadic};

use super::{Answer, Current};
use crate::event::lossy;
use crate::metrics::{CustomMetric, Definition, Kind, LabelName, LabelValues, Limits, Metrics};

/// A name, a help text, the names of labels, and `max_series`.
type Declaration = (String, Option<String>, Vec<String>, Option<usize>);

/// Gives a function that declares a counter, and in turn gives the function that adds to it.
pub fn declarer(lua: &Lua, metrics: &Metrics, current: &Arc<Current>) -> mlua::Result<Function> {
    let (metrics, current) = (metrics.clone(), current.clone());
    lua.create_function(move |lua, declaration: Declaration| -> Answer<Function> {
        if current.tag().is_some() {
            return Ok(Err("declare a counter at the top level of the script".to_owned()));
        }
        let label_count = declaration.2.len();
        let metric = match definition(declaration).and_then(|wanted| metrics.define(wanted)) {
            Ok(metric) => metric,
            Err(problem) => return Ok(Err(problem)),
        };
        let mut labels = LabelValues::default();
        let add = move |_: &Lua, (amount, values): (f64, Variadic<Value>)| {
            if values.len() != label_count {
                return Ok(Err(format!(
                    "expected {label_count} label values, got {}",
                    values.len()
                )));
            }
            add(&metric, amount, &values, &mut labels)
        };
        lua.create_function_mut(add).map(Ok)
    })
}

fn definition((name, help, labels, max_series): Declaration) -> Result<Definition, String> {
    let max_series = max_series.map(|most| NonZeroUsize::new(most).ok_or("max_series cannot be 0"));
    Ok(Definition {
        name,
        help: help.unwrap_or_else(|| "Counted by a script.".to_owned()),
        kind: Kind::Counter,
        labels: labels.into_iter().map(LabelName::try_from).collect::<Result<_, _>>()?,
        limits: Limits::new(max_series.transpose()?, None),
    })
}

fn add(
    metric: &CustomMetric,
    amount: f64,
    values: &[Value],
    labels: &mut LabelValues,
) -> Answer<()> {
    if !metric.takes(amount) {
        return Ok(Err("a counter takes a finite number that is not negative".to_owned()));
    }
    labels.clear();
    for value in values {
        match value {
            Value::String(text) => labels.push(&lossy(&text.as_bytes())),
            Value::Boolean(_) | Value::Integer(_) | Value::Number(_) => {
                labels.push(&value.to_string()?)
            }
            _ => labels.push(""),
        }
    }
    metric.observe(labels, &[amount], Instant::now());
    Ok(Ok(()))
}
