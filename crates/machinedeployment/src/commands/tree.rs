//! A deployment and everything below it.

use anyhow::Context;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use trimtab_common::{Api, Key};

use crate::model::{
    DEPLOYMENTS, MACHINES, Machine, MachineDeployment, MachineSet, REVISIONS, SETS, owners,
};

/// A deployment and everything below it, as read once.
pub(super) struct DeploymentTree {
    pub(super) deployment: MachineDeployment,
    /// Oldest first.
    pub(super) sets: Vec<(MachineSet, Vec<Machine>)>,
}

impl DeploymentTree {
    pub(super) async fn find(api: &Api, key: &Key) -> anyhow::Result<Option<Self>> {
        let Some(deployment) = api
            .get::<MachineDeployment>(&DEPLOYMENTS.within(&key.namespace), &key.name)
            .await?
        else {
            return Ok(None);
        };
        let mut sets: Vec<MachineSet> = api.list(&SETS.within(&key.namespace)).await?;
        sets.retain(|set| owners::is_controlled_by(&set.metadata, &deployment));
        sets.sort_by_key(|set| (owners::created(set), set.name_any()));
        let machines: Vec<Machine> = api.list(&MACHINES.within(&key.namespace)).await?;
        let family = |set: MachineSet| {
            let own = machines
                .iter()
                .filter(|machine| owners::is_controlled_by(&machine.metadata, &set))
                .cloned()
                .collect();
            (set, own)
        };
        Ok(Some(Self {
            deployment,
            sets: sets.into_iter().map(family).collect(),
        }))
    }

    pub(super) async fn read(api: &Api, key: &Key) -> anyhow::Result<Self> {
        Self::find(api, key).await?.with_context(|| {
            format!(
                "there is no MachineDeployment {:?} in namespace {:?}",
                key.name, key.namespace
            )
        })
    }

    /// Oldest first.
    pub(super) async fn history(&self, api: &Api) -> anyhow::Result<Vec<ControllerRevision>> {
        let mut revisions: Vec<ControllerRevision> = api
            .list(&REVISIONS.within(&Key::of(&self.deployment).namespace))
            .await?;
        revisions.retain(|revision| owners::is_controlled_by(&revision.metadata, &self.deployment));
        revisions.sort_by_key(crate::plan::deployment::history::number);
        Ok(revisions)
    }
}
