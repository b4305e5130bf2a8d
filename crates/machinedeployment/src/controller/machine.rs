//! One reconcile of a Machine.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::sync::Semaphore;
use trimtab_common::{Api, ApiError, Collection, Key, Pass, Write};

use super::{
    Keeper, save,
    state::{cluster_of, parent},
    workloads::WHEN_BUSY,
};
use crate::{
    model::{Cluster, Machine, Node, json, owners},
    plan::{
        Problem,
        machine::{self, Plan, Sighting, View},
        node,
    },
};

/// The Machine's place in its workload cluster.
pub struct Site {
    pub cluster: Option<Arc<Cluster>>,
    pub api: Result<Api, Problem>,
    pub node: Sighting,
    pub permits: Arc<Semaphore>,
}

impl Keeper {
    pub(super) async fn keep_machine(
        &self,
        key: &Key,
        pass: &Pass,
    ) -> anyhow::Result<Option<Duration>> {
        let kinds: Vec<_> = {
            let state = self.state.lock();
            let Some(machine) = state
                .machines
                .get(key)
                .filter(|it| state.claim.covers(&it.metadata))
            else {
                return Ok(None);
            };
            machine.spec.references().cloned().collect()
        };
        self.watch_kinds(kinds).await;
        let Some((stored, mut plan, site)) = self.plan_machine(key) else {
            return Ok(None);
        };
        let mut outcome = Ok(None);
        if plan.is_active && owners::is_deleting(&*stored) {
            outcome = self.delete_machine(&mut plan.machine, &site, pass).await;
        } else if plan.is_active {
            for (reference, old, new) in &plan.clones {
                let kind = self
                    .state
                    .lock()
                    .provider(reference)
                    .map(|provider| provider.collection.clone())
                    .ok();
                if let Some(kind) = kind {
                    save::metadata(pass, &kind, old, new, "it belongs to its Machine").await?;
                }
            }
            if let (Sighting::Found(node), Ok(api)) = (&site.node, &site.api)
                && let Some(write) = patch_node(
                    node,
                    &node::tend(node, &plan.machine, plan.is_outdated),
                    "it follows its Machine",
                )
            {
                // A Machine is not reported ready before its Node can take Pods.
                let Ok(_permit) = site.permits.try_acquire() else {
                    return Ok(Some(WHEN_BUSY));
                };
                outcome = match pass.write_to(api, write.routine()).await {
                    Err(error) if error.is_conflict() || matches!(error, ApiError::Deposed) => {
                        return Err(error.into());
                    }
                    other => other.map(|()| None).map_err(Into::into),
                };
            }
        }
        if !save::spec(
            pass,
            &*stored,
            &plan.machine,
            "what its providers report, or its finalizer",
        )
        .await?
        {
            save::status(pass, &*stored, &plan.machine).await?;
        }
        outcome.map(|again| again.into_iter().chain(plan.again).min())
    }

    fn plan_machine(&self, key: &Key) -> Option<(Arc<Machine>, Plan, Site)> {
        let mut state = self.state.lock();
        let stored = state
            .machines
            .get(key)
            .filter(|it| state.claim.covers(&it.metadata))?
            .clone();
        let (spec, cluster_key) = (
            &stored.spec,
            cluster_of(&*stored, &stored.spec.cluster_name),
        );
        // A Machine that is deleted early may have a Node that it has yet to hear of.
        let reported = state
            .external(key, &spec.infrastructure_ref)
            .ok()
            .filter(|_| owners::is_deleting(&*stored))
            .and_then(|it| it.provider_id.clone());
        let cluster = state.clusters.get(&cluster_key).cloned();
        let workload = self.workload(&mut state, &cluster_key);
        let node = workload.sight(spec.provider_id.as_deref().or(reported.as_deref()));
        let site = Site {
            cluster,
            api: workload.api(),
            node,
            permits: workload.permits.clone(),
        };
        let set = parent(&state.sets, &*stored);
        let plan = machine::plan(&View {
            machine: &stored,
            cluster: site.cluster.as_deref(),
            parents: set.and_then(|set| Some((&**set, &**parent(&state.deployments, &**set)?))),
            bootstrap: spec
                .bootstrap
                .config_ref
                .as_ref()
                .map(|config| state.external(key, config)),
            infrastructure: state.external(key, &spec.infrastructure_ref),
            node: &site.node,
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        });
        Some((stored.clone(), plan, site))
    }
}

pub fn patch_node(old: &Node, new: &Node, reason: &str) -> Option<Write> {
    let patch = json::difference(&json::pruned(old), &json::pruned(new))?;
    Some(Write::patch(
        &Collection::of::<core::Node>(),
        &Key::global(&old.metadata.name),
        &old.metadata.resource_version,
        patch,
        reason,
    ))
}
