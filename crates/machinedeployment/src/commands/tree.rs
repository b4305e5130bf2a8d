//! A deployment and everything below it.

use anyhow::Context;
use foldhash::HashMap;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{Resource, ResourceExt};
use trimtab_common::{Api, Key, watch::Source};
use trimtab_safeguards::Guarded;

use super::list::list;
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
        Ok(Self::gather(api, &key.namespace, vec![deployment])
            .await?
            .pop())
    }

    /// Those in `namespace`, or in all if that is empty.
    pub(super) async fn list(
        api: &Api,
        namespace: &str,
        selector: Option<&str>,
    ) -> anyhow::Result<Vec<Self>> {
        let all = DEPLOYMENTS.within(namespace);
        let selected = selector.map(|it| all.labelled(it)).unwrap_or(all);
        let deployments = list(api, Source::json(selected, |it| it)).await?;
        Self::gather(api, namespace, deployments).await
    }

    async fn gather(
        api: &Api,
        namespace: &str,
        deployments: Vec<MachineDeployment>,
    ) -> anyhow::Result<Vec<Self>> {
        let mut sets = by_owner::<MachineSet>(api.list(&SETS.within(namespace)).await?);
        let mut machines = by_owner(api.list(&MACHINES.within(namespace)).await?);
        let tree = |deployment: MachineDeployment| {
            let mut own = sets.remove(&deployment.uid()).unwrap_or_default();
            own.sort_by_key(|set| (owners::created(set), set.name_any()));
            let family = |set: MachineSet| {
                let machines = machines.remove(&set.uid()).unwrap_or_default();
                (set, machines)
            };
            Self {
                sets: own.into_iter().map(family).collect(),
                deployment,
            }
        };
        Ok(deployments.into_iter().map(tree).collect())
    }

    pub(super) fn cluster(&self) -> Key {
        Key::of(&self.deployment).sibling(&self.deployment.spec.group.cluster_name)
    }

    /// The same, as the safeguards see it.
    pub(super) fn guarded(&self) -> Guarded {
        Guarded::new(&self.deployment, &self.sets)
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
        revisions.sort_by_key(trimtab_cluster_api::history::number);
        Ok(revisions)
    }
}

/// What a subcommand can read again after a conflict.
pub(super) trait Reread: Sized {
    fn key(&self) -> Key;

    /// None if there is nothing left to do to it.
    async fn reread(api: &Api, key: &Key) -> anyhow::Result<Option<Self>>;
}

impl Reread for DeploymentTree {
    fn key(&self) -> Key {
        Key::of(&self.deployment)
    }

    async fn reread(api: &Api, key: &Key) -> anyhow::Result<Option<Self>> {
        Self::read(api, key).await.map(Some)
    }
}

/// By the UID of their controller.
fn by_owner<K: Resource>(objects: Vec<K>) -> HashMap<Option<String>, Vec<K>> {
    let mut found: HashMap<_, Vec<K>> = HashMap::default();
    for object in objects {
        let owner = owners::controller(object.meta()).map(|it| it.uid.clone());
        found.entry(owner).or_default().push(object);
    }
    found
}
