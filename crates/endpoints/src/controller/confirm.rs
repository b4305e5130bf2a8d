//! Reads past the caches before a plan moves traffic, wherever they may be older than what is written.
//!
//! Each kind has its own watch, and what another process wrote may come from a newer view than ours: our
//! Pods were listed from a server's memory, or a watch lags. A plan made from the older view would undo it.

use std::sync::Arc;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::Instant;
use trimtab_common::{Api, ApiError, Key, Text, reconciler::Stale};

use crate::{
    model::{
        Cluster, Pod, Service,
        collections::{ENDPOINTS, LEASES, NODES, PODS, POLICIES, SERVICES},
        lease::Lease,
        policy::Policy,
    },
    plan::{
        Controller, Plan,
        policy::observed::{LeaseSight, Observed},
    },
};

/// How many of the Pods that gain traffic, and of those that lose it, are read again. A stale plan is wrong about
/// every Pod on at least one of those sides, or nearly, so a few suffice.
const MOST_PODS: usize = 8;

/// Why the caches may be older than what is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// An earlier leader, or somebody else, has written the Service's objects.
    Unverified,
    /// Another replica may be writing them now.
    Rival,
}

/// The cached objects that a plan depends on.
pub struct CachedInputs {
    pub service: Option<Arc<Service>>,
    /// The plan would do harm if the cached Service were out of date.
    hinges_on_service: bool,
    pods: Vec<(Key, Option<Arc<Pod>>)>,
    missing_node: Option<Text>,
    /// None if the plan does not hinge on what the policy is, or on there being none.
    policy: Option<CachedPolicy>,
    /// None if the plan does not hinge on the Endpoints that it mirrors.
    mirrored: Option<CachedEndpoints>,
}

struct CachedEndpoints {
    revision: Option<String>,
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
        let leases = observed.leases.iter();
        let readable = leases.filter(|(name, _)| !observed.unreadable_leases.contains_key(*name));
        let known = readable.map(|(name, sight)| {
            let seen = match sight {
                LeaseSight::Missing => None,
                LeaseSight::Seen(seen) => Some(seen),
            };
            Self {
                name: name.clone(),
                lease: seen.map(|it| it.lease.clone()),
                is_expired: seen.is_some_and(|it| it.is_expired(Instant::now())),
            }
        });
        known.collect()
    }

    async fn confirm(&self, api: &Api, namespace: &str) -> anyhow::Result<()> {
        let listed = match api.list(&LEASES.within(namespace).named(&self.name)).await {
            // An open watch outlasts the right that it began with, and is then all that there is.
            Err(error) if error.code() == Some(403) => return Ok(()),
            outcome => outcome?,
        };
        let live = listed.into_iter().next().map(Lease::from_resource);
        // A renewal matters only if we have taken its absence for expiry.
        let agrees = if self.is_expired {
            live == self.lease
        } else {
            live.as_ref().map(|it| &it.holder) == self.lease.as_ref().map(|it| &it.holder)
        };
        anyhow::ensure!(agrees, Stale(format!("Lease {namespace}/{}", self.name)));
        Ok(())
    }
}

impl CachedPolicy {
    async fn confirm(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        let live = match api
            .list::<Value>(&POLICIES.within(&key.namespace).named(&key.name))
            .await
        {
            Err(error) if error.is_not_found() => None,
            outcome => outcome
                .context("its endpoints come from an EndpointPolicy")?
                .into_iter()
                // The cache too lacks one that cannot be read.
                .find_map(|it| serde_json::from_value(it).ok())
                .map(Policy::from_resource),
        };
        let agrees = match (&live, &self.policy) {
            (Some(live), Some(cached)) => {
                live.has_spec_of(cached)
                    && live.is_activated() == cached.is_activated()
                    && live
                        .status
                        .expired_leases()
                        .eq(cached.status.expired_leases())
            }
            (live, cached) => live.is_none() && cached.is_none(),
        };
        anyhow::ensure!(agrees, Stale(format!("EndpointPolicy {key}")));
        for lease in &self.leases {
            lease.confirm(api, &key.namespace).await?;
        }
        Ok(())
    }
}

impl CachedEndpoints {
    async fn confirm(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        let listed: Vec<Value> = api
            .list(&ENDPOINTS.within(&key.namespace).named(&key.name))
            .await?;
        let live = listed
            .first()
            .and_then(|it| it["metadata"]["resourceVersion"].as_str());
        anyhow::ensure!(
            live == self.revision.as_deref(),
            Stale(format!("Endpoints {key}"))
        );
        Ok(())
    }
}

impl CachedInputs {
    /// The Pods and Nodes count only where there is `doubt`.
    pub fn of(
        plan: &Plan,
        controller: Controller,
        cluster: &Cluster,
        key: &Key,
        leases: Vec<CachedLease>,
        doubt: Doubt,
    ) -> Self {
        let is_mirror = controller == Controller::Mirror;
        let has_changes = !plan.changes.is_empty();
        let may_be_stale = doubt != Doubt::None && !is_mirror;
        let moved = if may_be_stale {
            plan.moved_pods(MOST_PODS)
        } else {
            Vec::new()
        };
        let moved = moved
            .into_iter()
            .filter(|pod| pod.namespace == key.namespace);
        let pods: Vec<_> = moved
            .map(|key| {
                let cached = cluster.pod(&key).cloned();
                (key, cached)
            })
            .collect();
        let mut nodes = pods
            .iter()
            .filter_map(|(_, pod)| pod.as_ref()?.node.clone());
        let service = cluster.service(key);
        let policy = cluster.policies.declared(key).cloned();
        let hinges_on_policy = if service.is_some_and(|it| cluster.follows_policy(it)) {
            has_changes && !is_mirror && (may_be_stale || leases.iter().any(|it| it.is_expired))
        } else {
            plan.overwrites_a_policys_work()
        };
        let hinges_on_service = plan.hinges_on_service || (doubt == Doubt::Rival && !is_mirror);
        let mirrored = CachedEndpoints {
            revision: cluster.endpoints(key).map(|it| it.meta.revision.clone()),
        };
        Self {
            service: service.cloned(),
            hinges_on_service: hinges_on_service && has_changes,
            mirrored: Some(mirrored).filter(|_| is_mirror && has_changes && doubt == Doubt::Rival),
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
        if let Some(mirrored) = &self.mirrored {
            mirrored.confirm(api, key).await?;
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
