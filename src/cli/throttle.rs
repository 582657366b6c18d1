//! `logweir throttle`.

use std::io::{self, Write};

use clap::Args;

use super::{Place, Result};
use crate::server::control::{self, Request};
use crate::server::{Change, Throttling};
use crate::stage::quota::Standing;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").args(["rate", "lift"]))]
#[command(override_usage = "logweir throttle [KEY <RATE [--for DURATION] | --lift>] [OPTIONS]")]
pub struct Arguments {
    /// A value of a `quota` step's key, such as a namespace
    #[arg(requires = "change")]
    key: Option<String>,
    /// Records or bytes in a time: 1000/s, 1MiB/s, 6000/5m or unlimited
    rate: Option<String>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", requires = "rate")]
    length: String,
    /// End the key's throttle
    #[arg(long, requires = "key")]
    lift: bool,
    /// The `quota` step [default: all of them]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
}

pub fn run(Arguments { key, rate, length, lift, step }: Arguments, place: &Place) -> Result {
    let change = rate.map_or(Change::Lift, |rate| Change::Set { rate, length });
    let throttling = Throttling { step, change: key.clone().map(|key| (key, change)) };
    let answer = control::ask(&place.find_data_dir()?, &Request::Throttle(throttling), drop)?;
    let mut standings: Vec<Standing> = serde_json::from_value(answer)?;
    standings.retain(|standing| key.as_ref().is_none_or(|key| *key == standing.key));
    let mut out = io::stdout();
    if lift {
        return Ok(writeln!(out, "lifted")?);
    }
    if standings.is_empty() {
        return Ok(writeln!(out, "no key is throttled or over its quota")?);
    }
    for Standing { step, key, limit, action, seconds_left, is_over } in standings {
        let left = seconds_left.map(|left| jiff::SignedDuration::from_secs(left as i64));
        let left = left.map(|left| format!(", throttled for {left:#}")).unwrap_or_default();
        let state = if is_over { "over" } else { "within" };
        writeln!(out, "{step}: {key:?} is {state} {limit}{left}; excess: {action}")?;
    }
    Ok(())
}
