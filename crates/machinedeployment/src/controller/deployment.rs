//! The MachineDeployment reconciler.

use std::{sync::Arc, time::Duration};

use trimtab_cluster_api::history::{self, History};
use trimtab_common::{Key, Reconciler, Writer, events::Event};

use super::{
    context::Context,
    metrics, save,
    state::{Kind, children, cluster_of, orphans},
    watches::{freshness, providers},
};
use crate::{
    model::{MachineDeployment, Reference},
    plan::{
        deployment,
        deployment::{Plan, View},
        sooner, v1beta1, writes,
        writes::Edit,
    },
};

pub struct DeploymentReconciler(pub Context);

impl Reconciler for DeploymentReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Deployment)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        freshness::with_fresh_caches(&self.0, writer, self.plan_and_write(key, writer)).await
    }
}

impl DeploymentReconciler {
    async fn plan_and_write(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        providers::watch_kinds(&self.0, self.templates(key)).await;
        let Some((stored, plan)) = self.plan(key) else {
            return Ok(None);
        };
        if !stored.is_guarded() {
            metrics::set_blocker(key, plan.blocker.clone());
        }
        let mut update = save::update(&self.0, &*stored, &plan.deployment);
        let reason = plan
            .rolled_back
            .as_deref()
            .unwrap_or("defaults, finalizer or revision");
        // The finalizer and the defaults are stored before anything depends on them.
        if update.write_spec(writer, reason).await? && !writer.is_dry_run() {
            if let Some(message) = plan.rolled_back {
                metrics::ROLLBACKS.inc();
                writer.record(Event::warning(
                    writes::reference(&*stored),
                    "RolledBack",
                    message,
                ));
            }
            return Ok(None);
        }
        carry_out(&plan, writer).await?;
        Ok(sooner(plan.requeue_after, update.write_rest(writer).await?))
    }

    /// Those of its present spec, and those that a rollback would return to.
    fn templates(&self, key: &Key) -> Vec<Reference> {
        let state = self.0.state.lock();
        let Some(stored) = state
            .deployments
            .get(key)
            .filter(|it| state.scope.covers(&it.metadata))
        else {
            return Vec::new();
        };
        let revisions = children(&state.revisions, &**stored);
        let history = History::of(stored, &revisions);
        let fallback = history.last_good().and_then(history::template_of);
        fallback
            .iter()
            .chain([&history.present])
            .flat_map(|template| template.references().cloned())
            .collect()
    }

    fn plan(&self, key: &Key) -> Option<(Arc<MachineDeployment>, Plan)> {
        let state = self.0.state.lock();
        let stored = state
            .deployments
            .get(key)
            .filter(|it| self.0.keeps(&state, &***it, &it.spec.group.cluster_name))?;
        let deployment = &**stored;
        let now = jiff::Timestamp::now();
        let mut plan = deployment::plan(&View {
            deployment,
            cluster: state.cluster(&cluster_of(deployment, &deployment.spec.group.cluster_name)),
            sets: children(&state.sets, deployment)
                .into_iter()
                .map(|set| (set, children(&state.machines, set)))
                .collect(),
            orphans: orphans(&state.sets, key),
            revisions: children(&state.revisions, deployment),
            find_templates: &|spec| state.find_templates(key, spec),
            is_name_taken: &|name| state.sets.get(&key.sibling(name)).is_some(),
            scope: &state.scope,
            now,
        });
        if state.serves_v1beta1::<MachineDeployment>() {
            v1beta1::mirror_deployment(&mut plan.deployment);
        }
        Some((stored.clone(), plan))
    }
}

async fn carry_out(plan: &Plan, writer: &Writer) -> anyhow::Result<()> {
    for write in plan.sets.iter().filter_map(Edit::to_write) {
        writer.write(write).await?;
    }
    for (set, reason) in &plan.delete {
        writer.write(writes::delete(set, reason)).await?;
    }
    Ok(save::history(writer, plan.record.as_ref(), &plan.expired).await?)
}
