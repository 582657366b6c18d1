//! How long a connection may last, so that a balancer gets to place its sender anew.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use tokio::time::Instant;

use crate::settings::{Period, schema};

/// A duration, or `off`.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct MaxAge(Option<Duration>);

/// When one connection is to end.
#[derive(Clone, Copy)]
pub struct Expiry {
    /// From then on, at a moment that suits its sender.
    due: Instant,
    /// From then on, after whatever is under way.
    overdue: Instant,
}

impl MaxAge {
    /// For a connection that starts now. Chance keeps those that start together from ending so.
    pub fn expiry(self) -> Option<Expiry> {
        self.0.map(|age| {
            let due = Instant::now() + age.mul_f64(0.7 + fastrand::f64() / 5.0);
            Expiry { due, overdue: due + age / 10 }
        })
    }
}

impl Expiry {
    /// Never ends without one.
    pub async fn until_due(expiry: Option<Self>) {
        match expiry {
            Some(expiry) => tokio::time::sleep_until(expiry.due).await,
            None => std::future::pending().await,
        }
    }

    pub fn is_due(self) -> bool {
        Instant::now() >= self.due
    }

    /// Whether half the time for finding a suitable moment is gone.
    pub fn is_pressing(self) -> bool {
        Instant::now() >= self.due + (self.overdue - self.due) / 2
    }

    /// It is not before it has been due for `patience`.
    pub fn is_overdue(self, patience: Duration) -> bool {
        Instant::now() >= self.overdue.max(self.due + patience)
    }
}

impl TryFrom<String> for MaxAge {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match schema::switch(&text) {
            Some(false) => Ok(Self(None)),
            _ => Period::try_from(text).map(|age| Self(Some(age.0))).map_err(|it| it + ", nor off"),
        }
    }
}

impl JsonSchema for MaxAge {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "MaxAge".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [generator.subschema_for::<Period>(), schema::switched(false, "`off`")],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiries_are_spread_and_none_is_past_the_age() {
        let (age, start) = (MaxAge::try_from("1000s".to_owned()).unwrap(), Instant::now());
        let expiries: Vec<_> = (0..1000).filter_map(|_| age.expiry()).collect();
        let seconds = || expiries.iter().map(|expiry| (expiry.due - start).as_secs());
        assert!((700..720).contains(&seconds().min().unwrap()));
        assert!(seconds().max() > Some(880));
        let latest = Instant::now() + Duration::from_secs(1000);
        assert!(expiries.iter().all(|expiry| expiry.overdue <= latest));
        assert!(MaxAge::try_from("off".to_owned()).unwrap().expiry().is_none());
    }
}
