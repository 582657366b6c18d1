//! Looks at a StatefulSet and what belongs to it, and carries a plan out.

use std::path::PathBuf;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{
    Job, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume};
use kube::api::{DeleteParams, ListParams, Patch};
use kube::core::Selector;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::plan::{Action, GENERATION, Sight};
use super::{ONLY_DEAD_LETTERS, Result};
use crate::config::yaml::{self, Repeats};
use crate::settings::read_text;

/// On each Job, with the StatefulSet's name.
const LABEL: &str = "logweir/drains";

pub struct Cluster {
    pub client: Client,
    pub statefulset: String,
    pub volume: String,
    /// Read for each Job, so that a changed image or setting counts.
    pub job_file: PathBuf,
}

impl Cluster {
    pub async fn look(&self) -> Result<Sight> {
        let set: StatefulSet = self.api().get(&self.statefulset).await?;
        let spec = set.spec.clone().unwrap_or_default();
        let mut templates = spec.volume_claim_templates.iter().flatten();
        if !templates.any(|template| template.name_any() == self.volume) {
            return Err(format!("the StatefulSet has no claim template {:?}", self.volume).into());
        }
        let own = ListParams::default().labels_from(&Selector::try_from(spec.selector)?);
        let drains = ListParams::default().labels(&format!("{LABEL}={}", self.statefulset));
        let pods = self.api::<Pod>().list_metadata(&own).await?;
        Ok(Sight {
            set,
            volume: self.volume.clone(),
            // One that was made by hand, as from a snapshot, lacks the labels.
            claims: self.api().list(&ListParams::default()).await?.items,
            pods: pods.iter().map(ResourceExt::name_any).collect(),
            jobs: self.api().list(&drains).await?.items,
        })
    }

    pub async fn carry_out(&self, action: &Action, sight: &Sight) -> Result<()> {
        let (jobs, generation) = (self.api::<Job>(), sight.generation().to_string());
        match action {
            Action::Start { job: name, claim } => {
                let mut job = self.job_for(claim)?;
                job.metadata.name = Some(name.clone());
                job.owner_references_mut().extend(sight.set.owner_ref(&()));
                job.labels_mut().insert(LABEL.to_owned(), self.statefulset.clone());
                job.annotations_mut().insert(GENERATION.to_owned(), generation);
                jobs.create(&Default::default(), &job).await?;
            }
            Action::Confirm { job } => {
                let change = json!({ "metadata": { "annotations": { GENERATION: generation } } });
                jobs.patch_metadata(job, &Default::default(), &Patch::Merge(change)).await?;
            }
            // In the foreground, so that its successor starts only after its pod has ended.
            Action::Delete { job } => drop(jobs.delete(job, &DeleteParams::foreground()).await?),
        }
        Ok(())
    }

    pub fn job_for(&self, claim: &str) -> Result<Job> {
        let file = &self.job_file;
        let mut job: Job = yaml::deserialize(&read_text(file)?, file, Repeats::Refuse)?;
        let spec = job.spec.get_or_insert_default();
        let pod = spec.template.spec.as_mut();
        let pod = pod.ok_or_else(|| format!("{} has no spec.template.spec", file.display()))?;
        pod.restart_policy = Some("Never".to_owned());
        if let Some(replica) = claim.strip_prefix(&format!("{}-", self.volume)) {
            pass_for(replica, pod);
        }
        pod.volumes.get_or_insert_default().push(Volume {
            name: self.volume.clone(),
            persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
                claim_name: claim.to_owned(),
                read_only: None,
            }),
            ..Default::default()
        });
        let on_exit_codes = Some(PodFailurePolicyOnExitCodesRequirement {
            container_name: pod.containers.first().map(|container| container.name.clone()),
            operator: "In".to_owned(),
            values: vec![ONLY_DEAD_LETTERS.into()],
        });
        let action = "FailJob".to_owned();
        let rule = PodFailurePolicyRule { action, on_exit_codes, on_pod_conditions: None };
        spec.pod_failure_policy = Some(PodFailurePolicy { rules: vec![rule] });
        Ok(job)
    }

    fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::default_namespaced(self.client.clone())
    }
}

/// Gives the pod the replica's name and ordinal, since routes and outputs' names may be made from them.
fn pass_for(replica: &str, pod: &mut PodSpec) {
    pod.hostname = Some(replica.to_owned());
    for variable in pod.containers.iter_mut().flat_map(|it| it.env.iter_mut().flatten()) {
        let field = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        let value = match field.map(|field| &*field.field_path) {
            Some("metadata.name" | "metadata.labels['statefulset.kubernetes.io/pod-name']") => {
                Some(replica)
            }
            Some("metadata.labels['apps.kubernetes.io/pod-index']") => replica.rsplit('-').next(),
            _ => continue,
        };
        (variable.value, variable.value_from) = (value.map(str::to_owned), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draining_pod_has_its_replicas_name_and_ordinal() {
        let field =
            |path| json!({ "name": "V", "valueFrom": { "fieldRef": { "fieldPath": path } } });
        let text = |value| json!({ "name": "V", "value": value });
        for (given, expected) in [
            (field("metadata.name"), text("a-b-12")),
            (field("metadata.labels['statefulset.kubernetes.io/pod-name']"), text("a-b-12")),
            (field("metadata.labels['apps.kubernetes.io/pod-index']"), text("12")),
            (field("metadata.namespace"), field("metadata.namespace")),
            (text("metadata.name"), text("metadata.name")),
        ] {
            let pod = json!({ "containers": [{ "name": "drain", "env": [given] }] });
            let mut pod = serde_json::from_value(pod).unwrap();
            pass_for("a-b-12", &mut pod);
            assert_eq!(json!(pod)["containers"][0]["env"][0], expected);
        }
    }
}
