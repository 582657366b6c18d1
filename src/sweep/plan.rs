//! What is to be done about each volume, from one look at the cluster. No I/O.
//!
//! A Job is the only memory: one that has completed says that its volume is empty. That holds while
//! no replica can have had the volume since. Each change to a StatefulSet raises its generation by
//! one, and bringing a replica back and removing it again takes two. So a Job bears the last
//! generation that was seen without its replica, and counts for nothing after a gap. Nor does one
//! of an earlier StatefulSet of that name, whose generations were counted apart.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

pub const GENERATION: &str = "logweir/generation";

pub struct Sight {
    pub set: StatefulSet,
    /// The name of the claim template for the data directory.
    pub volume: String,
    pub claims: Vec<PersistentVolumeClaim>,
    pub pods: Vec<String>,
    /// Only those that were made here.
    pub jobs: Vec<Job>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Its replica has not ended yet.
    Stopping,
    Draining,
    DeadLetters,
    Empty,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stopping => "stopping",
            Self::Draining => "draining",
            Self::DeadLetters => "dead_letters",
            Self::Empty => "empty",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Start { job: String, claim: String },
    Confirm { job: String },
    Delete { job: String },
}

#[derive(Default)]
pub struct Plan {
    /// By the name of the claim.
    pub volumes: Vec<(String, State)>,
    pub actions: Vec<Action>,
}

impl Sight {
    pub fn generation(&self) -> i64 {
        self.set.metadata.generation.unwrap_or_default()
    }

    pub fn plan(&self) -> Plan {
        let (set, mut plan) = (self.set.name_any(), Plan::default());
        let mut spare: Vec<_> = self.jobs.iter().collect();
        for (claim, ordinal) in self.claims_without_replica() {
            let name = format!("{set}-drain-{ordinal}");
            let state = if self.pods.contains(&format!("{set}-{ordinal}")) {
                State::Stopping
            } else if let Some(found) = spare.iter().position(|job| job.name_any() == name) {
                let (state, action) = self.judge(spare.swap_remove(found));
                plan.actions.extend(action);
                state
            } else {
                plan.actions.push(Action::Start { job: name, claim: claim.clone() });
                State::Draining
            };
            plan.volumes.push((claim, state));
        }
        // The garbage collector would delete each new Job at once.
        if self.set.metadata.deletion_timestamp.is_some() {
            plan.actions.retain(|action| !matches!(action, Action::Start { .. }));
        }
        // Their pods would keep a returning replica from its volume, or a claim from being deleted.
        spare.retain(|job| job.metadata.deletion_timestamp.is_none());
        plan.actions.extend(spare.iter().map(|job| Action::Delete { job: job.name_any() }));
        plan
    }

    fn claims_without_replica(&self) -> impl Iterator<Item = (String, i32)> {
        let spec = self.set.spec.as_ref();
        let first = spec.and_then(|spec| spec.ordinals.as_ref()?.start).unwrap_or(0);
        let replicas = spec.and_then(|spec| spec.replicas).unwrap_or(1);
        let prefix = format!("{}-{}-", self.volume, self.set.name_any());
        self.claims.iter().filter_map(move |claim| {
            let name = claim.name_any();
            let digits = name.strip_prefix(&prefix)?;
            // Or `-01` would share the Job of `-1`.
            let ordinal =
                digits.parse().ok().filter(|it: &i32| *it >= 0 && it.to_string() == digits)?;
            let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
            let is_wanted = (first..first.saturating_add(replicas)).contains(&ordinal);
            (is_bound && !is_wanted && claim.metadata.deletion_timestamp.is_none())
                .then_some((name, ordinal))
        })
    }

    fn judge(&self, job: &Job) -> (State, Option<Action>) {
        if job.metadata.deletion_timestamp.is_some() {
            return (State::Draining, None);
        }
        let again = (State::Draining, Some(Action::Delete { job: job.name_any() }));
        let seen = job.annotations().get(GENERATION).and_then(|text| text.parse::<i64>().ok());
        let uid = self.set.metadata.uid.as_ref();
        let seen = seen.filter(|_| job.owner_references().iter().any(|it| Some(&it.uid) == uid));
        let action = match seen.and_then(|seen| self.generation().checked_sub(seen)) {
            Some(0) => None,
            Some(1) => Some(Action::Confirm { job: job.name_any() }),
            _ => return again,
        };
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let end = conditions
            .filter(|condition| condition.status == "True")
            .find(|condition| matches!(&*condition.type_, "Complete" | "Failed"));
        match end.map(|end| (&*end.type_, end.reason.as_deref())) {
            None => (State::Draining, action),
            Some(("Complete", _)) => (State::Empty, action),
            Some((_, Some("PodFailurePolicy"))) => (State::DeadLetters, action),
            Some(_) => again,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn claim(name: &str, phase: &str) -> Value {
        json!({ "metadata": { "name": name }, "status": { "phase": phase } })
    }

    fn sight(spec: Value, claims: Vec<Value>, jobs: Value) -> Sight {
        let set = json!({ "metadata": { "name": "w", "uid": "u", "generation": 7 }, "spec": spec });
        Sight {
            set: from_value(set).unwrap(),
            volume: "data".to_owned(),
            claims: from_value(claims.into()).unwrap(),
            pods: vec!["w-3".to_owned()],
            jobs: from_value(jobs).unwrap(),
        }
    }

    #[test]
    fn only_bound_volumes_of_replicas_that_are_gone_get_a_job() {
        let bound = ["data-w-0", "data-w-1", "data-w-3", "data-w-b-4", "other-w-4", "data-w-10"];
        let mut claims: Vec<_> = bound.iter().map(|name| claim(name, "Bound")).collect();
        claims.extend([claim("data-w-5", "Pending"), claim("data-w-010", "Bound")]);
        let spec = json!({ "replicas": 2, "ordinals": { "start": 1 } });
        let mut sight = sight(spec, claims, json!([]));
        let plan = sight.plan();
        let start = |n| Action::Start { job: format!("w-drain-{n}"), claim: format!("data-w-{n}") };
        assert_eq!(plan.actions, [start(0), start(10)]);
        assert_eq!(plan.volumes[1], ("data-w-3".to_owned(), State::Stopping));

        sight.set.metadata.deletion_timestamp = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        assert_eq!((sight.plan().actions, sight.plan().volumes), (Vec::new(), plan.volumes));
    }

    #[test]
    fn a_job_counts_until_its_replica_may_have_been_back() {
        let job = || "w-drain-1".to_owned();
        let (confirm, delete) =
            (|| Action::Confirm { job: job() }, || Action::Delete { job: job() });
        for (replicas, seen, end, reason, state, action) in [
            (1, "7", "Suspended", "", Some(State::Draining), None),
            (1, "7", "Complete", "", Some(State::Empty), None),
            (1, "6", "Complete", "", Some(State::Empty), Some(confirm())),
            (1, "5", "Complete", "", Some(State::Draining), Some(delete())),
            (1, "9", "Complete", "", Some(State::Draining), Some(delete())),
            (1, "7", "Failed", "PodFailurePolicy", Some(State::DeadLetters), None),
            (1, "7", "Failed", "BackoffLimitExceeded", Some(State::Draining), Some(delete())),
            (2, "7", "Complete", "", None, Some(delete())),
        ] {
            let owner = json!({ "apiVersion": "", "kind": "", "name": "w", "uid": "u" });
            let jobs = json!([{
                "metadata": { "name": job(), "annotations": { GENERATION: seen }, "ownerReferences": [owner] },
                "status": { "conditions": [{ "type": end, "status": "True", "reason": reason }] },
            }]);
            let claims = vec![claim("data-w-1", "Bound")];
            let mut sight = sight(json!({ "replicas": replicas }), claims, jobs);
            let plan = sight.plan();
            assert_eq!(plan.volumes.first().map(|volume| volume.1), state, "{seen} {end}");
            assert_eq!(plan.actions, Vec::from_iter(action), "{seen} {end}");

            sight.set.metadata.uid = Some("its successor's".to_owned());
            assert_eq!(sight.plan().actions, [delete()], "{seen} {end}");
        }
    }
}
