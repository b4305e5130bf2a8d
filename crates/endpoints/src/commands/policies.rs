//! Decides policies for a subcommand, which sends no check and cannot wait for a Lease to run out.
//!
//! What only a running controller can know is taken from each policy's status.

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use trimtab_common::{Api, ApiError, Key};

use crate::{
    model::{Cluster, collections::LEASES, lease::Lease, policy::Policy},
    plan::policy::{
        self, AllowedRanges, Decision, Now, View, observed::Observed, status::Readiness,
    },
};

const READS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Policies(HashMap<Key, Observed>);

impl Policies {
    /// Reads the Leases that the policies name, and stores each routing in `cluster`.
    pub async fn route(api: &Api, cluster: &mut Cluster) -> Result<Self, ApiError> {
        let all: Vec<_> = cluster.policies().cloned().collect();
        let reads = stream::iter(&all).map(|policy| observe(api, policy));
        let policies = Self(reads.buffer_unordered(READS_AT_ONCE).try_collect().await?);
        for policy in &all {
            let routing = policies
                .decide(cluster, &policy.key)
                .and_then(|it| it.routing);
            cluster.set_routing(&policy.key, routing);
        }
        Ok(policies)
    }

    pub fn decide<'a>(&'a self, cluster: &'a Cluster, key: &Key) -> Option<Decision<'a>> {
        let policy = cluster.policy(key)?;
        let observed = self.0.get(key)?;
        let Some(service) = cluster.service(key) else {
            return Some(Decision::not_in_force(policy, Readiness::ServiceNotFound));
        };
        // The status has only the addresses that the controller's own --external-cidr allows.
        let allowed = AllowedRanges(observed.checks.keys().map(|it| it.ip.into()).collect());
        let now = Now {
            instant: Instant::now(),
            wall: jiff::Timestamp::now(),
        };
        Some(policy::decide(
            View {
                cluster,
                service,
                observed,
                now,
            },
            policy,
            &allowed,
        ))
    }

    /// Why a policy has no effect on its Service.
    pub fn fault(&self, cluster: &Cluster, key: &Key) -> Option<String> {
        let policy = cluster.policy(key)?;
        let readiness = self.decide(cluster, key)?.report.readiness;
        if !readiness.is_in_force() {
            Some(readiness.to_string())
        } else if policy.status.observed_generation != policy.generation {
            Some("no controller has acted on its present spec".into())
        } else {
            None
        }
    }
}

async fn observe(api: &Api, policy: &Policy) -> Result<(Key, Observed), ApiError> {
    let mut observed = Observed::restore(policy);
    for name in policy.leases() {
        let listed = api
            .list(&LEASES.within(&policy.key.namespace).named(name))
            .await?;
        let lease = listed.into_iter().next().map(Lease::from_resource);
        // Dated ahead, so that even a short Lease does not run out while the rest is read.
        observed.see_lease(
            policy,
            name,
            lease,
            Instant::now() + std::time::Duration::from_hours(1),
        );
    }
    Ok((policy.key.clone(), observed))
}
