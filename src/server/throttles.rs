//! What `logweir throttle` asks of the `quota` steps.

use serde::{Deserialize, Serialize};

use crate::route::{RouteTable, Start};
use crate::settings::{Period, no_such};
use crate::stage::quota::{Quota, Rate, Standing};

#[derive(Serialize, Deserialize)]
pub struct Throttling {
    /// Without it, all `quota` steps are meant.
    pub step: Option<String>,
    pub change: Option<(String, Change)>,
}

/// What is to happen to a key.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Set { rate: String, length: String },
    Lift,
}

impl Throttling {
    /// Gives the keys that are limited afterwards.
    pub(super) fn apply(self, table: &RouteTable) -> Result<Vec<Standing>, String> {
        let mut quotas = self.chosen(table)?;
        if let Some((key, change)) = self.change {
            quotas.retain(|quota| quota.can_have(&key));
            match change {
                _ if quotas.is_empty() => {
                    return Err("without a `key`, a quota has only the key \"all\"".to_owned());
                }
                Change::Set { rate, length } => {
                    let (parsed, period) =
                        (Rate::try_from(rate.clone())?, Period::try_from(length.clone())?);
                    quotas.iter().try_for_each(|quota| quota.throttle(&key, parsed, period.0))?;
                    tracing::info!(target: crate::logging::ON_REQUEST, key, rate, length, "throttled");
                }
                Change::Lift => {
                    if quotas.iter().filter(|quota| quota.lift(&key)).count() == 0 {
                        return Err(format!("{key:?} has no throttle"));
                    }
                    tracing::info!(target: crate::logging::ON_REQUEST, key, "lifted a throttle");
                }
            }
        }
        Ok(quotas.into_iter().flat_map(Quota::standings).collect())
    }

    fn chosen<'t>(&self, table: &'t RouteTable) -> Result<Vec<&'t Quota>, String> {
        let (names, quotas): (Vec<_>, Vec<_>) = table
            .stages()
            .filter_map(|(route, step, stage)| {
                Some((&table.step(Start { route, step }).name, stage.factory.quota()?))
            })
            .unzip();
        if quotas.is_empty() {
            return Err("no route has a `quota` step to tell what a key is; add one, such as \
                `- quota: { key: $.kubernetes.namespace_name }`, and run `logweir reload`"
                .to_owned());
        }
        let Some(step) = &self.step else { return Ok(quotas) };
        let position = names
            .iter()
            .position(|name| *name == step)
            .ok_or_else(|| no_such("`quota` step", step, &names))?;
        Ok(vec![quotas[position]])
    }
}
