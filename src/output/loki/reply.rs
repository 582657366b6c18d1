//! What Loki's answer means for the entries of a request. docs/loki.md has the table.

use std::time::Duration;

use super::Shared;
use crate::net::http_client::{Failure, Reply};
use crate::output::{Cause, Verdict};

/// A request above a tenant's burst size is refused however long it waits. This is below Loki's
/// default for that.
const USUAL_BURST_BYTES: usize = 4 << 20;

pub enum Judgement {
    /// It holds for this tenant's entries.
    Tenant(Verdict),
    /// Some entry is at fault, or their number. Loki does not say which.
    Split(Cause),
    /// No tenant would fare better now. With the pause that was asked for.
    Outage(Cause, Option<Duration>),
}

pub fn judge(reply: Result<Reply, Failure>, request_bytes: usize, output: &Shared) -> Judgement {
    let reply = match reply {
        Ok(reply) => reply,
        Err(failure) => return Judgement::Outage(Cause::of_request(failure), None),
    };
    let Reply { status, retry_after, .. } = reply;
    let split = |reason| Judgement::Split(Cause::new(reason, output.client.quote(&reply)));
    let cause =
        |reason| Cause::new(reason, format!("{} answered {status}", output.client.origin()));
    let of_tenant = |reason| match output.has_many_tenants {
        true => Judgement::Tenant(Verdict::Park(cause(reason))),
        false => Judgement::Outage(cause(reason), retry_after),
    };
    match status.as_u16() {
        // Loki's status for entries that it discards because their ingestion is blocked.
        260 => split("blocked"),
        200..300 => Judgement::Tenant(Verdict::Delivered),
        400 | 422 => split("refused"),
        413 => split("too_large"),
        429 if request_bytes > USUAL_BURST_BYTES => split("too_large"),
        429 => of_tenant(Cause::OVERLOADED),
        401 | 403 => of_tenant("unauthorized"),
        500 if reply.mentions("larger than max") => split("too_large"),
        _ => Judgement::Outage(cause("status"), retry_after),
    }
}
