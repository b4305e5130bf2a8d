//! Decides policies for a subcommand, which sends no check and cannot wait for a Lease to run out.
//!
//! What only a running controller can know is taken from each policy's status, and from the slices.

use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use trimtab_common::{Api, ApiError, Key, Text};

use super::policy_summary::PolicySummary;
use crate::{
    model::{Cluster, Service, collections::LEASES, lease::Lease, policy::Rules},
    plan::policy::{
        self, AllowedRanges, Decision, Now, Versions,
        checks::{CheckKey, CheckResults, Subject},
        observed::Observed,
        published::Published,
        status::{Effect, missing_policy},
    },
};

const READS_AT_ONCE: usize = 16;

/// For each Service, what is known for each of its [`Versions`], by their text.
#[derive(Default)]
pub struct Policies(HashMap<Key, HashMap<Text, Observed>>);

impl Policies {
    /// Reads the Leases that the policies name, and stores each routing in `cluster`.
    pub async fn route(api: &Api, cluster: &mut Cluster) -> Result<Self, ApiError> {
        let all: Vec<_> = cluster.policies.keys().cloned().collect();
        let reads = stream::iter(&all).map(|key| observe(api, cluster, key));
        let observed: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        let policies = Self(all.iter().cloned().zip(observed).collect());
        for key in &all {
            let routing = policies.decide(cluster, key).and_then(|it| it.routing);
            cluster.policies.set_routing(key, routing);
        }
        Ok(policies)
    }

    /// None if the Service has no policy.
    pub fn decide<'a>(&self, cluster: &'a Cluster, key: &Key) -> Option<Decision<'a>> {
        let known = self.0.get(key)?;
        // The status and the slices have only the addresses that the controller's own --external-cidr allows.
        let checked = known
            .values()
            .flat_map(|it| it.checks.keys())
            .filter_map(|key| match key.subject {
                Subject::Host(ip) => Some(ip),
                Subject::Pod(_) => None,
            });
        let published = cluster
            .service(key)
            .map(|it| Published::of(cluster, it).hosts);
        let addresses = checked.chain(published.unwrap_or_default().into_keys());
        let allowed = AllowedRanges(addresses.map(Into::into).collect());
        let observed = |rules: &Rules| known.get(&rules.text);
        Some(policy::decide(
            cluster,
            key,
            observed,
            Now::read(),
            &allowed,
        ))
    }

    /// Why a Service does not follow its policy's present spec.
    pub fn fault(&self, cluster: &Cluster, key: &Key) -> Option<String> {
        if cluster.policies.is_missing(key) {
            return Some(missing_policy());
        }
        let policy = cluster.policies.declared(key)?;
        let report = self.decide(cluster, key)?.report;
        let is_observed = policy.status.observed_generation == policy.generation;
        match report.effect {
            Effect::InForce if is_observed => None,
            Effect::None => Some(report.message()),
            _ => Some(PolicySummary::of(policy).message),
        }
    }
}

async fn observe(
    api: &Api,
    cluster: &Cluster,
    key: &Key,
) -> Result<HashMap<Text, Observed>, ApiError> {
    let mut known = HashMap::default();
    let Some(service) = cluster.service(key) else {
        return Ok(known);
    };
    let Versions { in_force, on_trial } = Versions::of(cluster, service);
    let in_force = in_force.map(|rules| (restore(cluster, service, &rules), rules));
    let on_trial = on_trial.map(|rules| (Observed::default(), rules));
    for (mut observed, rules) in in_force.into_iter().chain(on_trial) {
        read_leases(api, &key.namespace, &rules, &mut observed).await?;
        known.insert(rules.text.clone(), observed);
    }
    Ok(known)
}

fn restore(cluster: &Cluster, service: &Service, rules: &Rules) -> Observed {
    let key = &service.key;
    let published = Published::of(cluster, service);
    let status = cluster
        .policies
        .declared(key)
        .map_or(&[][..], |it| &it.status.backends);
    let mut observed = Observed::restore(rules, status, &published);
    for backend in status {
        for entry in &backend.pods {
            let Some(pod) = cluster.pod(&key.sibling(&entry.name)) else {
                continue;
            };
            let key = CheckKey::pod(&backend.name.as_str().into(), &pod.target);
            let failure = entry.message.as_deref().unwrap_or_default();
            let assumed = CheckResults::assumed(Some(entry.passes), failure);
            observed.checks.entry(key).or_insert(assumed);
        }
    }
    // A deleted policy has no status, so its slices have to do.
    if let Some(backend) = published.backend {
        for host in published.hosts.values() {
            let key = CheckKey::host(backend, host.ip);
            let assumed = CheckResults::assumed(Some(host.ready), "it fails its check");
            observed.checks.entry(key).or_insert(assumed);
        }
    }
    observed
}

pub async fn read_leases(
    api: &Api,
    namespace: &str,
    rules: &Rules,
    observed: &mut Observed,
) -> Result<(), ApiError> {
    for name in rules.leases() {
        let listed = api.list(&LEASES.within(namespace).named(name)).await?;
        let lease = listed.into_iter().next().map(Lease::from_resource);
        let now = Now::read();
        // Dated ahead, so that even a short Lease does not run out while the rest is read.
        observed.see_lease(name, lease, now.instant + Duration::from_hours(1), now.wall);
    }
    Ok(())
}
