//! Reads past the caches before a plan moves traffic, wherever they may be older than what is written.
//!
//! Each kind has its own watch, and what another process wrote may come from a newer view than ours: our
//! Pods were listed from a server's memory, or a watch lags. A plan made from the older view would undo it.

use std::sync::Arc;

use anyhow::Context;
use foldhash::HashSet;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use trimtab_common::{Api, ApiError, Key, Text, reconciler::Stale};

use crate::{
    model::{
        Cluster, Pod, Service,
        collections::{LEASES, NODES, PODS, POLICIES, SERVICES},
        lease::Lease,
        policy::Policy,
    },
    plan::{
        Controller, Plan,
        policy::observed::{LeaseSight, Observed},
    },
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
    /// None if the plan does not hinge on what the policy is, or on there being none.
    policy: Option<CachedPolicy>,
}

struct CachedPolicy {
    policy: Option<Arc<Policy>>,
    leases: Vec<CachedLease>,
}

pub struct CachedLease {
    name: Text,
    lease: Option<Lease>,
    is_expired: bool,
}

impl CachedLease {
    pub fn all(observed: &Observed) -> Vec<Self> {
        let known = observed.leases.iter().filter_map(|(name, sight)| {
            let lease = match sight {
                LeaseSight::Unreadable(_) => return None,
                LeaseSight::Missing => None,
                LeaseSight::Seen { lease, .. } => Some(lease.clone()),
            };
            Some(Self {
                name: name.clone(),
                lease,
                is_expired: sight.is_expired(Instant::now()),
            })
        });
        known.collect()
    }

    async fn confirm(&self, api: &Api, namespace: &str) -> anyhow::Result<()> {
        let listed = api
            .list(&LEASES.within(namespace).named(&self.name))
            .await?;
        let live = listed.into_iter().next().map(Lease::from_resource);
        // A renewal matters only if we have taken its absence for expiry.
        let agrees = if self.is_expired {
            live == self.lease
        } else {
            live.as_ref().map(Lease::pod_name) == self.lease.as_ref().map(Lease::pod_name)
        };
        anyhow::ensure!(agrees, Stale(format!("Lease {namespace}/{}", self.name)));
        Ok(())
    }
}

impl CachedPolicy {
    async fn confirm(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        let live = match api
            .list(&POLICIES.within(&key.namespace).named(&key.name))
            .await
        {
            Err(error) if error.is_not_found() => None,
            outcome => outcome
                .context("its endpoints come from an EndpointPolicy")?
                .into_iter()
                .next()
                .map(Policy::from_resource),
        };
        let agrees = match (&live, &self.policy) {
            (Some(live), Some(cached)) => live.has_spec_of(cached),
            (live, cached) => live.is_none() && cached.is_none(),
        };
        anyhow::ensure!(agrees, Stale(format!("EndpointPolicy {key}")));
        for lease in &self.leases {
            lease.confirm(api, &key.namespace).await?;
        }
        Ok(())
    }
}

impl CachedInputs {
    /// The Pods and Nodes count only where the caches are `may_be_stale`.
    pub fn of(
        plan: &Plan,
        controller: Controller,
        cluster: &Cluster,
        key: &Key,
        leases: Vec<CachedLease>,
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
            .map(|key| {
                let cached = cluster.pod(&key).cloned();
                (key, cached)
            })
            .collect();
        let mut nodes = pods
            .iter()
            .filter_map(|(_, pod)| pod.as_ref()?.node.clone());
        let policy = cluster.policy(key).cloned();
        let hinges_on_policy = match &policy {
            Some(_) => {
                !plan.changes.is_empty() && (may_be_stale || leases.iter().any(|it| it.is_expired))
            }
            None => plan.overwrites_a_policys_work(),
        };
        Self {
            service: cluster.service(key).cloned(),
            hinges_on_service: plan.hinges_on_service && !plan.changes.is_empty(),
            missing_node: nodes
                .find(|node| controller == Controller::Slices && cluster.nodes()(node).is_none()),
            pods,
            policy: hinges_on_policy.then_some(CachedPolicy { policy, leases }),
        }
    }

    /// Fails with [`Stale`] if the API server knows better.
    pub async fn confirm(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        if let Some(policy) = &self.policy {
            policy.confirm(api, key).await?;
        }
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
