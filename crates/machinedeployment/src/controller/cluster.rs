//! The Cluster reconciler.

use std::{sync::Arc, time::Duration};

use trimtab_common::{Key, Pass, Reconciler, Write};

use super::{
    context::Context,
    kubeconfig,
    settings::Controller,
    state::{IndexKey, Kind, State, sorted},
};
use crate::{
    model::{
        Cluster, names,
        owners::{self, Object},
    },
    plan::{
        cluster::{
            self, Plan, Referent, View,
            teardown::{self, Teardown},
        },
        sooner, v1beta1,
    },
};

/// For what no watch reports: a certificate authority that is yet to come, or a provider's kind that cannot be listed.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub struct ClusterReconciler(pub Context);

impl Reconciler for ClusterReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Cluster)
    }

    fn begin_term(&self) {
        self.0.doubt_caches();
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let context = &self.0;
        context.prove_caches(pass).await?;
        let Some(known) = covered(&context.state.lock(), key) else {
            return Ok(None);
        };
        context
            .watch_kinds(known.spec.references().cloned().collect::<Vec<_>>())
            .await;
        let Some((stored, mut plan)) = self.plan(key) else {
            return Ok(None);
        };
        let mut update = context.update(&*stored, &plan.cluster);
        // The finalizer is stored before a provider is told to make anything.
        if update
            .write_spec(pass, "its finalizer or its endpoint")
            .await?
        {
            return Ok(None);
        }
        let outcome = self.carry_out(&mut plan, pass).await;
        let held = context
            .update(&*stored, &plan.cluster)
            .write(pass, "everything of it has gone")
            .await?;
        outcome.map(|again| sooner(again, held))
    }
}

fn covered(state: &State, key: &Key) -> Option<Arc<Cluster>> {
    state
        .clusters
        .get(key)
        .filter(|it| state.claim.covers(&it.metadata))
        .cloned()
}

impl ClusterReconciler {
    fn plan(&self, key: &Key) -> Option<(Arc<Cluster>, Plan)> {
        let mut state = self.0.state.lock();
        let stored = covered(&state, key).filter(|it| !self.0.is_held(&**it, &key.name))?;
        let connection = self.0.workload(&mut state, key).connection().clone();
        let own = IndexKey::Cluster(key.clone());
        let referent = |reference| Referent {
            reference,
            found: state.external(key, reference),
        };
        let (control_plane_machines, workers) = state
            .machines
            .find(&own)
            .map(|it| &**it)
            .partition(|it| it.is_control_plane());
        let view = View {
            cluster: &stored,
            infrastructure: stored.spec.infrastructure_ref.as_ref().map(referent),
            control_plane: stored.spec.control_plane_ref.as_ref().map(referent),
            deployments: sorted(&state.deployments, &own),
            sets: sorted(&state.sets, &own),
            control_plane_machines,
            workers,
            connection: &connection,
            obstacle: state.obstacle(&stored, self.0.settings.webhooks_only),
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        };
        let mut plan = cluster::plan(&view);
        if state.serves_v1beta1::<Cluster>() && view.obstacle.is_none() {
            v1beta1::mirror_cluster(&mut plan.cluster);
        }
        Some((stored.clone(), plan))
    }

    async fn carry_out(&self, plan: &mut Plan, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        self.0
            .edit_metadata(&plan.owned, "it belongs to its Cluster", pass)
            .await?;
        match &plan.teardown {
            None if plan.needs_kubeconfig => {
                kubeconfig::create(&plan.cluster, pass).await?;
                return Ok(Some(LOOK_AGAIN));
            }
            None => {}
            Some(Teardown::Workers { delete, .. }) => {
                for doomed in delete {
                    pass.write(Write::delete(
                        &doomed.kind,
                        &doomed.key,
                        &doomed.uid,
                        None,
                        "its Cluster is being deleted",
                    ))
                    .await?;
                }
            }
            Some(_) => {
                let key = Key::of(&plan.cluster);
                for reference in teardown::providers(&plan.cluster) {
                    if self
                        .0
                        .delete_external(&key, reference, |_| false, pass)
                        .await?
                        .is_some()
                    {
                        return Ok(Some(LOOK_AGAIN));
                    }
                }
                owners::set_finalizer(&mut plan.cluster.metadata, names::CLUSTER_FINALIZER, false);
            }
        }
        Ok(None)
    }
}

impl Context {
    /// Whether `object`, of the Cluster `cluster_name`, is this process's to reconcile.
    pub(super) fn keeps(&self, state: &State, object: &impl Object, cluster_name: &str) -> bool {
        state.claim.covers(object.meta())
            && !self.is_held(object, cluster_name)
            && !self.leaves_alone(state, &Key::of(object).sibling(cluster_name))
    }

    /// A Cluster that Trimtab cannot run whole is not run in part.
    pub(super) fn leaves_alone(&self, state: &State, cluster: &Key) -> bool {
        self.settings.runs(Controller::Cluster)
            && state.cluster(cluster).is_some_and(|it| {
                state.claim.covers(&it.metadata)
                    && state.obstacle(it, self.settings.webhooks_only).is_some()
            })
    }
}
