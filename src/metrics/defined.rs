//! The metrics that steps define. They belong to a pipeline, so that a new one can define a name
//! otherwise, and one that never runs leaves nothing behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{CustomMetric, Definition, Metrics, StreamTable};

/// Scripts can make up names.
const MAX_CUSTOM_METRICS: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Defined {
    /// By step.
    pub streams: BTreeMap<String, Arc<StreamTable>>,
    /// Each with the steps that have defined it.
    pub custom: Vec<(Arc<CustomMetric>, Vec<Arc<str>>)>,
}

impl Defined {
    fn add(
        &mut self,
        step: &Arc<str>,
        metric: Arc<CustomMetric>,
    ) -> Result<Arc<CustomMetric>, String> {
        let wanted = &metric.definition;
        let clashes = |known: &Definition| known.claims(&wanted.name) || wanted.claims(&known.name);
        let is_full = self.custom.len() >= MAX_CUSTOM_METRICS;
        match self.custom.iter_mut().find(|(known, _)| clashes(&known.definition)) {
            Some((known, steps)) if known.definition.agrees_with(wanted) => {
                if !steps.contains(step) {
                    steps.push(step.clone());
                }
                Ok(known.clone())
            }
            Some((known, _)) => Err(format!(
                "there already is a metric {:?}, with another type, or other labels or limits",
                known.definition.name
            )),
            None if is_full => {
                Err(format!("there are {MAX_CUSTOM_METRICS} metrics already, which is the limit"))
            }
            None => {
                self.custom.push((metric.clone(), vec![step.clone()]));
                Ok(metric)
            }
        }
    }
}

impl Metrics {
    /// The same metrics, for another pipeline. What its steps define shows from
    /// [`Metrics::publish`] on, and carries on the series that are defined alike now.
    #[must_use]
    pub(crate) fn draft(&self) -> Self {
        Self { defined: Arc::default(), ..self.clone() }
    }

    pub(crate) fn publish(&self) {
        *self.published.write() = self.defined.clone();
    }

    /// Notes what is defined through it as that of `step`.
    #[must_use]
    pub(crate) fn for_step(&self, step: &str) -> Self {
        Self { step: step.into(), ..self.clone() }
    }

    pub(super) fn published(&self) -> Defined {
        self.published.read().lock().clone()
    }

    /// Takes over what the step has defined in the published pipeline.
    pub(crate) fn keep_definitions(&self) -> Result<(), String> {
        let (Defined { mut streams, custom }, own) = (self.published(), &mut *self.defined.lock());
        own.streams.extend(streams.remove_entry(&*self.step));
        let mut kept = custom.into_iter().filter(|(_, steps)| steps.contains(&self.step));
        kept.try_for_each(|(metric, _)| own.add(&self.step, metric).map(drop))
    }

    /// Exports `wanted`, or the table of the same step and shape that is exported already.
    pub(crate) fn streams(&self, wanted: StreamTable) -> Arc<StreamTable> {
        let known = self.published().streams.remove(wanted.step());
        let table = known.filter(|known| known.is_like(&wanted)).unwrap_or_else(|| wanted.into());
        self.defined.lock().streams.insert(table.step().to_owned(), table.clone());
        table
    }

    /// Steps and VMs that define a metric alike share it.
    pub(crate) fn define(&self, wanted: Definition) -> Result<Arc<CustomMetric>, String> {
        wanted.check()?;
        let mut published = self.published().custom.into_iter().map(|(metric, _)| metric);
        let known = published.find(|known| known.definition.agrees_with(&wanted));
        let metric = known.unwrap_or_else(|| Arc::new(CustomMetric::new(wanted)));
        self.defined.lock().add(&self.step, metric)
    }
}
