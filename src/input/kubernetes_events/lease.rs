//! The election, and the position that goes with it.
//!
//! - Every write names the version that it replaces. So a holder that was paused or cut off cannot
//!   overwrite its successor's position.
//! - No clocks are compared. A Lease has run out when this replica has seen it unchanged for its
//!   duration, and its holder stops after two thirds of that, counted from before its last write.
//!
//! The crates for elections do neither: they trust `renewTime`, and write nothing beside it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use super::Plan;
use super::health::{Failure, within};
use super::position::Positions;
use crate::net::host_name;

const POSITION: &str = "logweir/position";
const CONFLICT: u16 = 409;

pub struct Election {
    api: Api<Lease>,
    pub name: String,
    /// Of this run of the input, since the one before a reload may still be ending.
    identity: String,
    duration: Duration,
    /// The Lease as it was last seen, and since when its holder has not renewed it.
    seen: Option<(Lease, Instant)>,
    /// Set before a write, whose answer may never come.
    may_hold: bool,
}

impl Election {
    pub fn new(client: Client, plan: &Plan, input: &str) -> Self {
        let namespace = plan.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        Self {
            api: Api::namespaced(client.clone(), namespace),
            name: plan.lease_of(input),
            identity: format!("{}_{:016x}", host_name(), fastrand::u64(..)),
            duration: plan.lease_duration,
            seen: None,
            may_hold: false,
        }
    }

    /// Takes the Lease if it is free, and tells until when this replica may read. Either way
    /// `positions` become the best that are known, so they outlast a deletion of the Lease.
    pub async fn claim(&mut self, positions: &mut Positions) -> Result<Option<Instant>, Failure> {
        let Some(lease) = self.fetch().await? else {
            let mut lease = Lease::default();
            lease.metadata.name = Some(self.name.clone());
            return self.hold(lease, positions).await;
        };
        let before = self.seen.take();
        let is_restored = before.as_ref().is_some_and(|(it, _)| version(&lease) < version(it));
        let unchanged = before.filter(|(before, _)| before.spec == lease.spec);
        let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((lease.clone(), since));
        self.may_hold = self.holds(&lease);

        // A holder that could not write for a while is ahead of its Lease.
        if (!self.may_hold || is_restored)
            && let Some(Ok(kept)) =
                lease.annotations().get(POSITION).map(|it| serde_json::from_str(it))
        {
            *positions = kept;
        }
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let duration = seconds.map_or(self.duration, |it| Duration::from_secs(it.max(0) as u64));
        if self.may_hold || holder(&lease).is_none() || since.elapsed() >= duration {
            return self.hold(lease, positions).await;
        }
        Ok(None)
    }

    /// `None` if somebody else has written the Lease.
    pub async fn renew(&mut self, positions: &Positions) -> Result<Option<Instant>, Failure> {
        let Some((lease, _)) = self.seen.clone() else { return Ok(None) };
        self.hold(lease, positions).await
    }

    /// Leaves the Lease free, with the last position.
    pub async fn release(&mut self, positions: &Positions) -> Result<(), Failure> {
        // A renewal that was given up may still arrive in between.
        while self.may_hold {
            let Some(mut lease) = self.fetch().await?.filter(|it| self.holds(it)) else { break };
            lease.spec.get_or_insert_default().holder_identity = None;
            self.may_hold = !self.write(lease, positions).await?;
        }
        Ok(())
    }

    async fn fetch(&self) -> Result<Option<Lease>, Failure> {
        within(self.duration / 3, self.api.get_opt(&self.name)).await
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    async fn hold(
        &mut self,
        mut lease: Lease,
        positions: &Positions,
    ) -> Result<Option<Instant>, Failure> {
        let (started, is_own) = (Instant::now(), self.holds(&lease));
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if !is_own {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |it| it.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs() as i32);
        self.may_hold = true;
        Ok(self.write(lease, positions).await?.then(|| started + self.duration * 2 / 3))
    }

    /// False if somebody else was first.
    async fn write(&mut self, mut lease: Lease, positions: &Positions) -> Result<bool, Failure> {
        lease.annotations_mut().insert(POSITION.to_owned(), positions.to_json());
        let (options, patience) = (PostParams::default(), self.duration / 3);
        let written = match lease.metadata.resource_version {
            Some(_) => within(patience, self.api.replace(&self.name, &options, &lease)).await,
            None => within(patience, self.api.create(&options, &lease)).await,
        };
        match written {
            Ok(lease) => self.seen = Some((lease, Instant::now())),
            Err(failure) if failure.has_status(CONFLICT) => return Ok(false),
            Err(failure) => return Err(failure),
        }
        Ok(true)
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn version(lease: &Lease) -> Option<u64> {
    lease.metadata.resource_version.as_ref()?.parse().ok()
}
