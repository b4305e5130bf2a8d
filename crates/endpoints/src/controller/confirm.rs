//! Reads past the caches before a plan moves traffic, wherever they may be older than what is written.
//!
//! Each kind has its own watch, and what another process wrote may come from a newer view than ours: our
//! Pods were listed from a server's memory, or a watch lags. A plan made from the older view would undo it.

use std::sync::Arc;

use foldhash::HashSet;
use serde::de::IgnoredAny;
use trimtab_common::{Api, ApiError, Key, Text, reconciler::Stale};

use crate::{
    model::{
        Cluster, Pod, Service,
        collections::{NODES, PODS, SERVICES},
    },
    plan::{Controller, Plan},
};

/// How many Pods are read again. Each Pod that a stale plan would move differs from the server's, so a few suffice.
const MOST_PODS: usize = 8;

/// The cached objects that a plan depends on.
pub struct CachedInputs {
    pub service: Option<Arc<Service>>,
    /// The plan would do harm if the cached Service were out of date.
    hinges_on_service: bool,
    pods: Vec<(Key, Option<Arc<Pod>>)>,
    missing_node: Option<Text>,
}

impl CachedInputs {
    /// The Pods and Nodes count only where the caches are `may_be_stale`.
    pub fn of(
        plan: &Plan,
        controller: Controller,
        cluster: &Cluster,
        key: &Key,
        may_be_stale: bool,
    ) -> Self {
        let moved = if may_be_stale {
            plan.moved_pods()
        } else {
            HashSet::default()
        };
        let moved = moved
            .into_iter()
            .filter(|pod| pod.namespace == key.namespace)
            .take(MOST_PODS);
        let pods: Vec<_> = moved
            .map(|pod| (pod.clone(), cluster.pod(&pod).cloned()))
            .collect();
        let mut nodes = pods
            .iter()
            .filter_map(|(_, pod)| pod.as_ref()?.node.clone());
        Self {
            service: cluster.service(key).cloned(),
            hinges_on_service: plan.hinges_on_service && !plan.changes.is_empty(),
            missing_node: nodes
                .find(|node| controller == Controller::Slices && cluster.nodes()(node).is_none()),
            pods,
        }
    }

    /// Fails with [`Stale`] if the API server knows better.
    pub async fn confirm(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        if !self.hinges_on_service && self.pods.is_empty() {
            return Ok(());
        }
        let service = async {
            let live = api
                .get_protobuf(&SERVICES.within(&key.namespace), &key.name, Service::decode)
                .await?;
            anyhow::ensure!(
                live.as_ref() == self.service.as_deref(),
                Stale(format!("Service {key}"))
            );
            Ok(())
        };
        let pods = self.pods.iter().map(|(pod, cached)| async move {
            let live = match api
                .get_protobuf(&PODS.within(&pod.namespace), &pod.name, Pod::decode)
                .await
            {
                // A hand-edited reference may hold anything.
                Err(ApiError::Invalid(_)) => None,
                outcome => outcome?,
            };
            anyhow::ensure!(
                live.as_ref() == cached.as_deref(),
                Stale(format!("Pod {pod}"))
            );
            Ok(())
        });
        let node = async {
            let Some(node) = &self.missing_node else {
                return Ok(());
            };
            // A list needs no right beyond the watch's.
            let live = api.list::<IgnoredAny>(&NODES.named(node)).await?;
            anyhow::ensure!(live.is_empty(), Stale(format!("Node {node}")));
            Ok(())
        };
        futures::future::try_join3(service, node, futures::future::try_join_all(pods))
            .await
            .map(drop)
    }
}
