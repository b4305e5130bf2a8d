//! The Cluster reconciler.

use std::{sync::Arc, time::Duration};

use trimtab_common::{Key, Reconciler, Write, Writer, events::Event};

use super::{
    context::Context,
    kubeconfig, save,
    state::{IndexKey, Kind, State, sorted},
    watches::{freshness, providers, workloads},
};
use crate::{
    model::{Cluster, names, owners},
    plan::{
        cluster,
        cluster::{KubeconfigStep, Plan, ProviderRef, View, teardown, teardown::Teardown},
        sooner, v1beta1, writes,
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

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let context = &self.0;
        freshness::wait_for_fresh_caches(context, writer).await?;
        let Some(known) = covered(&context.state.lock(), key) else {
            return Ok(None);
        };
        providers::watch_kinds(
            context,
            known.spec.references().cloned().collect::<Vec<_>>(),
        )
        .await;
        let Some((stored, mut plan)) = self.plan(key) else {
            return Ok(None);
        };
        let mut update = save::update(context, &*stored, &plan.cluster);
        // The finalizer is stored before a provider is told to make anything.
        if update
            .write_spec(writer, "its finalizer or its endpoint")
            .await?
        {
            return Ok(None);
        }
        let outcome = self.carry_out(&mut plan, writer).await;
        let held = save::update(context, &*stored, &plan.cluster)
            .write(writer, "everything of it has gone")
            .await?;
        outcome.map(|requeue_after| sooner(requeue_after, held))
    }
}

fn covered(state: &State, key: &Key) -> Option<Arc<Cluster>> {
    state
        .clusters
        .get(key)
        .filter(|it| state.scope.covers(&it.metadata))
        .cloned()
}

/// The old certificate still works, so a failure would show in no condition until it is too late.
async fn renew_kubeconfig(cluster: &Cluster, writer: &Writer) -> anyhow::Result<()> {
    let outcome = kubeconfig::renew(cluster, writer).await;
    if let Err(error) = &outcome
        && !error.downcast_ref().is_some_and(save::is_stale_plan)
    {
        writer.record(Event::warning(
            writes::reference(cluster),
            "KubeconfigNotRenewed",
            format!("cannot renew its kubeconfig Secret: {error:#}"),
        ));
    }
    outcome
}

impl ClusterReconciler {
    fn plan(&self, key: &Key) -> Option<(Arc<Cluster>, Plan)> {
        let mut state = self.0.state.lock();
        let stored =
            covered(&state, key).filter(|it| !self.0.depends_on_unreadable(&**it, &key.name))?;
        let workload = workloads::workload(&self.0, &mut state, key);
        let connection = workload.connection().clone();
        let renew_kubeconfig_at = workload.renew_at;
        let own = IndexKey::Cluster(key.clone());
        let provider = |reference| ProviderRef {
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
            infrastructure: stored.spec.infrastructure_ref.as_ref().map(provider),
            control_plane: stored.spec.control_plane_ref.as_ref().map(provider),
            deployments: sorted(&state.deployments, &own),
            sets: sorted(&state.sets, &own),
            control_plane_machines,
            workers,
            connection: &connection,
            renew_kubeconfig_at,
            obstacle: state.obstacle(&stored, self.0.settings.webhooks_only),
            scope: &state.scope,
            now: jiff::Timestamp::now(),
        };
        let mut plan = cluster::plan(&view);
        if state.serves_v1beta1::<Cluster>() && view.obstacle.is_none() {
            v1beta1::mirror_cluster(&mut plan.cluster);
        }
        Some((stored.clone(), plan))
    }

    async fn carry_out(
        &self,
        plan: &mut Plan,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        providers::edit_metadata(&self.0, &plan.owned, "it belongs to its Cluster", writer).await?;
        match &plan.teardown {
            None => match plan.kubeconfig {
                Some(KubeconfigStep::Create) => {
                    kubeconfig::create(&plan.cluster, writer).await?;
                    return Ok(Some(LOOK_AGAIN));
                }
                Some(KubeconfigStep::Renew) => renew_kubeconfig(&plan.cluster, writer).await?,
                None => {}
            },
            Some(Teardown::Workers { delete, .. }) => {
                for to_delete in delete {
                    writer
                        .write(Write::delete(
                            &to_delete.kind,
                            &to_delete.key,
                            &to_delete.uid,
                            None,
                            "its Cluster is being deleted",
                        ))
                        .await?;
                }
            }
            Some(_) => {
                let key = Key::of(&plan.cluster);
                for reference in teardown::providers(&plan.cluster) {
                    if providers::delete_external(&self.0, &key, reference, |_| false, writer)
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
