//! The settings, and the terms that they give each key.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::rate::{Amount, Limit, Rate};
use crate::event::{FieldPath, Template};
use crate::settings::{Period, Result, Size, Spanned, TextOr};
use crate::stage::labels;

/// Longer keys are cut, so that the count of keys also bounds memory.
const MAX_KEY_BYTES: usize = 512;
const DEFAULT_MAX_KEYS: usize = 10_000;

/// [Limits each tenant](quotas.md) to a rate and a share of the buffer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A field path or a template, such as `${tag}`. Records without the field share the empty key.
    /// Where `/` joins placeholders, it is `%2F` within all values but the last. Keys are cut at 512
    /// bytes. Default: all records share the key `all`.
    key: Option<Spanned<String>>,
    /// For each key. Bytes are those of the record's MessagePack. Default: `unlimited`.
    rate: Option<Rate>,
    /// What a key may send at once after a rest, in the rate's unit and below 4Gi. A larger record
    /// passes when the whole burst is there, and is paid off afterwards. Default: the rate's
    /// amount.
    burst: Option<Spanned<Amount>>,
    /// Each key's [share of the buffer](quotas.md#a-share-of-the-buffer). Default: no limit.
    max_buffered: Option<Size>,
    /// For single keys: a rate, or a map. What it leaves out is inherited.
    #[serde(default)]
    overrides: BTreeMap<String, Spanned<TextOr<Override>>>,
    /// What happens to records over the quota. `slow` makes
    /// [their senders wait](quotas.md#slowing). `pass` only counts and reports them, to try a limit
    /// out. Default: `drop`.
    #[serde(default)]
    excess: Excess,
    /// Further keys share one quota, called `(other keys)`, unless they have an override or a
    /// throttle. A key is forgotten once its burst is back and it has nothing queued.
    /// Default: `10000`.
    max_keys: Option<NonZeroUsize>,
    /// How often a key's excess is reported, in a summary and in logweir's log. Default: `10s`.
    report_every: Option<Period>,
    /// Whether a key with excess gets [a summary record](quotas.md#the-summary). Default: `true`.
    summary: Option<bool>,
    /// Further fields that the summary takes from the first record in excess.
    #[serde(default)]
    summary_fields: Vec<FieldPath>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Override {
    /// In place of the step's. It has its own burst.
    rate: Option<Rate>,
    /// In place of the step's.
    burst: Option<Spanned<Amount>>,
    /// In place of the step's.
    max_buffered: Option<Size>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Excess {
    #[default]
    Drop,
    /// One record in so many passes, and the others are dropped.
    Sample(NonZeroU64),
    /// The excess goes to the top of this route, with its tag.
    Route(Spanned<String>),
    Slow,
    Pass,
}

impl Excess {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Drop => "drop",
            Self::Sample(_) => "sample",
            Self::Route(_) => "route",
            Self::Slow => "slow",
            Self::Pass => "pass",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Terms {
    pub limit: Option<Limit>,
    pub max_buffered: Option<u64>,
}

impl Terms {
    pub fn is_free(self) -> bool {
        self == Self::default()
    }

    fn with(self, Override { rate, burst, max_buffered }: Override) -> Result<Self> {
        let mut limit = rate.map_or(self.limit, |rate| rate.0);
        if let Some(Spanned { value: Amount(burst, unit), span }) = burst {
            let fitting = limit.as_mut().filter(|limit| limit.amount.1 == unit);
            let wrong = "`burst` needs a `rate` of the same kind: both numbers, or both sizes";
            fitting.ok_or_else(|| span.error(wrong))?.burst = burst;
        }
        Ok(Self { limit, max_buffered: max_buffered.map(|size| size.0).or(self.max_buffered) })
    }
}

pub struct Policy {
    pub key: Option<Template>,
    /// How many of the key's values are escaped, so that `a/b` and `c` differ from `a` and `b/c`.
    pub escaped_values: usize,
    pub usual: Terms,
    pub overrides: HashMap<Box<str>, Terms>,
    pub excess: Excess,
    pub max_keys: usize,
    pub report_every: Duration,
    /// What a summary takes over from a record. `None` if there are no summaries.
    pub summary_fields: Option<Vec<FieldPath>>,
}

impl Policy {
    pub fn new(settings: Settings) -> Result<Self> {
        let Settings { key, rate, burst, max_buffered, mut summary_fields, .. } = settings;
        let joined = key.as_ref().map(|key| &key.value).filter(|key| key.contains("}/${"));
        let placeholders = joined.into_iter().flat_map(|key| Template::pieces(key));
        let escaped_values = placeholders.filter(|piece| piece.starts_with("${")).skip(1).count();
        let key = key.map(|key| labels::template(&key.value).map_err(|e| key.span.error(e)));
        let key = key.transpose()?;
        let usual = Terms::default().with(Override { rate, burst, max_buffered })?;
        let overrides = settings.overrides.into_iter().map(|(name, Spanned { value, span })| {
            let changes = match value {
                _ if key.is_none() => return Err(span.error("`overrides` needs a `key`")),
                TextOr::Map(changes) => changes,
                TextOr::Text(rate) => {
                    let rate = Rate::try_from(rate).map_err(|cause| span.error(cause))?;
                    Override { rate: Some(rate), ..Override::default() }
                }
            };
            Ok((cut(&name).into(), usual.with(changes)?))
        });
        let overrides = overrides.collect::<Result<_>>()?;
        summary_fields.extend(key.iter().flat_map(Template::fields).cloned());
        Ok(Self {
            key,
            escaped_values,
            usual,
            overrides,
            excess: settings.excess,
            max_keys: settings.max_keys.map_or(DEFAULT_MAX_KEYS, NonZeroUsize::get),
            report_every: settings.report_every.unwrap_or(Period::seconds(10)).0,
            summary_fields: (settings.summary != Some(false)).then_some(summary_fields),
        })
    }
}

pub fn cut(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_KEY_BYTES)]
}
