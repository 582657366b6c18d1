//! What the log says about an output.
//!
//! The detail of a single record's cause may quote it, and so is left out.

use std::time::Instant;

use super::{Cause, Delivery};
use crate::buffer::DeadLetter;
use crate::logging::RECOVERY;

impl Delivery {
    pub(super) fn log_failure(&self, cause: &Cause) {
        self.failing_since.lock().get_or_insert_with(Instant::now);
        tracing::warn!(
            output = self.name,
            reason = cause.reason,
            error = cause.detail,
            advice = advice(cause.reason),
            "delivery failed; the records stay in the buffer and are sent again"
        );
    }

    pub(super) fn log_success(&self) {
        let Some(since) = self.failing_since.lock().take() else { return };
        let seconds = since.elapsed().as_secs();
        tracing::info!(target: RECOVERY, output = self.name, seconds, "delivery works again");
    }

    pub(super) fn log_parking(&self, cause: &Cause, destination: Option<&str>) {
        self.note_error(cause);
        tracing::warn!(
            output = self.name,
            destination,
            reason = cause.reason,
            advice = advice(cause.reason),
            "the destination refuses some records for now; they are parked and sent again"
        );
    }

    pub(super) fn log_unblocking(&self, destination: Option<&str>) {
        let output = &self.name;
        tracing::info!(target: RECOVERY, output, destination, "the destination takes records again");
    }

    pub(super) fn log_burial(&self, cause: &Cause, tag: &str) {
        self.note_error(cause);
        let (output, reason, advice) = (&self.name, cause.reason, DeadLetter::ADVICE);
        tracing::warn!(output, tag, reason, advice, "records became dead letters");
    }

    pub(super) fn log_detour(&self, reason: &'static str, route: &str) {
        self.note_error(&Cause::new(reason, ""));
        let advice = "`logweir tap` shows them as they enter that route";
        tracing::warn!(
            output = self.name,
            route,
            reason,
            advice,
            "records were sent on to a route"
        );
    }

    pub(super) fn log_dropping(&self) {
        self.note_error(&Cause::new("full", ""));
        tracing::warn!(
            output = self.name,
            advice = "mend the destination, or give the output more room",
            "the queue is full, so its oldest records are dropped"
        );
    }
}

fn advice(reason: &str) -> &'static str {
    match reason {
        "connection" => "check that the destination runs, and the output's address and `tls`",
        "tls" => "check the output's `tls` against the destination's certificate",
        "handshake" => "check the output's shared key, user and password",
        "unauthorized" | "credentials" => "mend the output's credentials, and reload",
        "forbidden" => "give the output's user the right to write there",
        Cause::OVERLOADED | Cause::TIMEOUT => {
            "if it lasts, give the destination more capacity; `logweir top` shows who sends most"
        }
        "blocked" => "free space on the cluster's disks, or lift the index's write block",
        "index_closed" => "open the index",
        "shard_unavailable" => "see the cluster's `_cluster/allocation/explain`",
        "shard_limit" => "delete old indices, or raise cluster.max_shards_per_node",
        "pipeline_missing" => "create the ingest pipeline, or correct its name",
        "no_write_index" => "give the alias a write index",
        "not_found" => "check the output's path, and that the index exists or may be created",
        "unknown_reply" => "check that the address leads to the destination, and any proxy between",
        "no_template" | "no_data_stream" => "mend what the warning about its setup names",
        crate::output::guarded::BUG => "mend the output's code, and restart",
        "other_file" => "move that file away, or change the output's `path` or `schema_defs`",
        "locked" => "find the program that has locked the file, for example with `lslocks`",
        "buffer" => "check the data directory's disk",
        "write" | "open" => "check the permissions and the free space where the output writes",
        _ => "see the destination's own log",
    }
}
