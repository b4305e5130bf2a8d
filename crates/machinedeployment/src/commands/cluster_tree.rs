//! A guarded Cluster and its deployments.

use anyhow::Context;
use foldhash::HashMap;
use trimtab_common::{Api, Collection, Key};
use trimtab_safeguards::GuardedCluster;

use super::tree::{DeploymentTree, Reread};
use crate::model::CLUSTERS;

/// A guarded Cluster and its deployments, as read once.
pub(super) struct ClusterTree {
    pub(super) guarded: GuardedCluster,
    pub(super) deployments: Vec<DeploymentTree>,
}

impl ClusterTree {
    /// Those in `namespace`, or in all if that is empty.
    pub(super) async fn list(
        api: &Api,
        namespace: &str,
        selector: Option<&str>,
    ) -> anyhow::Result<Vec<Self>> {
        let all = CLUSTERS.within(namespace);
        let selected = selector.map(|it| all.labelled(it)).unwrap_or(all);
        Self::gather(api, selected, namespace).await
    }

    /// None if it is not guarded.
    pub(super) async fn find(api: &Api, key: &Key) -> anyhow::Result<Option<Self>> {
        let clusters = CLUSTERS.within(&key.namespace);
        let found: Option<serde::de::IgnoredAny> = api.get(&clusters, &key.name).await?;
        found.with_context(|| {
            format!(
                "there is no Cluster {:?} in namespace {:?}",
                key.name, key.namespace
            )
        })?;
        Ok(Self::gather(api, clusters.named(&key.name), &key.namespace)
            .await?
            .pop())
    }

    async fn gather(
        api: &Api,
        selection: Collection,
        namespace: &str,
    ) -> anyhow::Result<Vec<Self>> {
        let clusters = GuardedCluster::list(api, selection, namespace).await?;
        if clusters.is_empty() {
            return Ok(Vec::new());
        }
        let mut by_cluster: HashMap<Key, Vec<DeploymentTree>> = HashMap::default();
        for tree in DeploymentTree::list(api, namespace, None).await? {
            by_cluster.entry(tree.cluster()).or_default().push(tree);
        }
        let complete = |mut guarded: GuardedCluster| {
            let deployments = by_cluster.remove(guarded.key()).unwrap_or_default();
            deployments.iter().for_each(|it| guarded.add(it.guarded()));
            Self {
                guarded,
                deployments,
            }
        };
        Ok(clusters.into_iter().map(complete).collect())
    }
}

impl Reread for ClusterTree {
    fn key(&self) -> Key {
        self.guarded.key().clone()
    }

    async fn reread(api: &Api, key: &Key) -> anyhow::Result<Option<Self>> {
        Self::find(api, key).await
    }
}
