//! `release --all`: releases every adopted Service that no policy chooses for.

use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};
use trimtab_common::{
    Api, Key,
    cli::SharedArgs,
    command::{Outcome, Outcomes, Output},
    text::one_line,
};

use super::{adopted, handover::Handover, in_use, release};
use crate::model::{Cluster, Manager, Service, names};

/// Enough to keep kube-controller-manager busy at its default of 20 requests a second.
const AT_ONCE: usize = 16;

/// Returns whether none is left. One Service that cannot be released does not stop the others.
pub async fn run(
    api: &Api,
    shared: &SharedArgs,
    namespace: &str,
    timeout: Duration,
    output: Output,
) -> anyhow::Result<bool> {
    let cluster = adopted::read(api, namespace).await?;
    let left = with_policies(&cluster);
    let mut services: Vec<_> = adopted::list(&cluster)
        .into_iter()
        .map(|it| it.service)
        .collect();
    services.retain(|key| left.binary_search(key).is_err());
    if services.is_empty() && left.is_empty() {
        match namespace {
            "" => eprintln!("no Service is adopted"),
            _ => eprintln!("no Service is adopted in namespace {namespace}; -A looks at all"),
        }
    }
    let total = services.len();
    let attempts = stream::iter(services.iter().zip(1..)).map(|(key, number)| async move {
        eprintln!("releasing {key}, {number} of {total}");
        let outcome = release::run(&Handover::new(api, key, timeout, shared.dry_run)).await;
        let report = |error: &anyhow::Error| eprintln!("{}", one_line(&format!("{error:#}")));
        Some((key, outcome.inspect_err(report).ok()?))
    });
    let outcomes: Vec<_> = attempts.buffer_unordered(AT_ONCE).collect().await;
    let mut released: Vec<_> = outcomes.into_iter().flatten().collect();
    released.sort();
    let failed = total - released.len();
    let outcomes = released
        .into_iter()
        .map(|(key, message)| Outcome::new(key, message));
    output.print(&Outcomes(outcomes.collect()))?;
    for service in left.iter().filter_map(|key| cluster.service(key)) {
        let key = &service.key;
        if cluster.selector_behind_policy(service).is_some() {
            eprintln!(
                "left {key}: it follows an EndpointPolicy, and a selector would send traffic to its standbys too. To release it all the same: kubectl trimtab endpoints release {key}"
            );
        } else {
            eprintln!(
                "left {key}: its endpoints come from an EndpointPolicy, and it has no selector to go back to. Delete the Service once its clients have moved"
            );
        }
    }
    ensure!(
        failed == 0,
        "{failed} of {total} Services were not released"
    );
    if left.is_empty()
        && !shared.dry_run
        && let Err(error) =
            in_use::clear_if_unused(api, shared.leader_elect_namespace.as_deref()).await
    {
        eprintln!(
            "warning: helm uninstall may still be refused: {}",
            one_line(&format!("{error:#}"))
        );
    }
    Ok(left.is_empty())
}

/// In order. One whose policy has been ended counts only while it has nothing else, and Trimtab has yet to clear it.
fn with_policies(cluster: &Cluster) -> Vec<Key> {
    let has_policy = |service: &Service| {
        if service.labels.has(names::FORGET_POLICY, "true") {
            cluster.selector_behind_policy(service).is_none()
                && !cluster.slices(&service.key, Manager::Trimtab).is_empty()
        } else {
            service.is_marked || cluster.is_bound_by_policy(service)
        }
    };
    let mut keys = cluster.keys();
    keys.retain(|key| {
        cluster
            .service(key)
            .is_some_and(|it| it.can_have_policy() && has_policy(it))
    });
    keys.sort();
    keys
}
