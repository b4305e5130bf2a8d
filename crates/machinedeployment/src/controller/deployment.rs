//! The MachineDeployment reconciler.

use std::{sync::Arc, time::Duration};

use trimtab_common::{Key, Pass, Reconciler, events::Event};

use super::{
    context::Context,
    metrics, save,
    state::{Kind, children, cluster_of, orphans},
};
use crate::{
    model::{MachineDeployment, Reference},
    plan::{
        deployment::{self, Plan, View, history},
        sooner, v1beta1,
    },
};

pub struct DeploymentReconciler(pub Context);

impl Reconciler for DeploymentReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Deployment)
    }

    fn begin_term(&self) {
        self.0.doubt_caches();
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        self.0.with_fresh_caches(pass, self.keep(key, pass)).await
    }
}

impl DeploymentReconciler {
    async fn keep(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        self.0.watch_kinds(self.templates(key)).await;
        let Some((stored, plan)) = self.plan(key) else {
            return Ok(None);
        };
        metrics::set_blocker(key, plan.blocker.clone());
        let mut update = self.0.update(&*stored, &plan.deployment);
        let reason = plan
            .rolled_back
            .as_deref()
            .unwrap_or("defaults, finalizer or revision");
        // The finalizer and the defaults are stored before anything depends on them.
        if update.write_spec(pass, reason).await? && !pass.is_dry_run() {
            if let Some(message) = plan.rolled_back {
                metrics::ROLLBACKS.inc();
                pass.record(Event::warning(
                    save::reference(&*stored),
                    "RolledBack",
                    message,
                ));
            }
            return Ok(None);
        }
        carry_out(&plan, pass).await?;
        Ok(sooner(plan.again, update.write_rest(pass).await?))
    }

    /// Those of its present spec, and those that a rollback would return to.
    fn templates(&self, key: &Key) -> Vec<Reference> {
        let state = self.0.state.lock();
        let Some(stored) = state
            .deployments
            .get(key)
            .filter(|it| state.claim.covers(&it.metadata))
        else {
            return Vec::new();
        };
        let present = &stored.spec.group.template.spec;
        let fallback = history::last_good(stored, &children(&state.revisions, &**stored))
            .and_then(|good| history::restore(present, good));
        fallback
            .iter()
            .chain([present])
            .flat_map(|spec| spec.references().cloned())
            .collect()
    }

    fn plan(&self, key: &Key) -> Option<(Arc<MachineDeployment>, Plan)> {
        let state = self.0.state.lock();
        let stored = state
            .deployments
            .get(key)
            .filter(|it| self.0.keeps(&state, &***it, &it.spec.group.cluster_name))?;
        let deployment = &**stored;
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
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        });
        if state.serves_v1beta1::<MachineDeployment>() {
            v1beta1::mirror_deployment(&mut plan.deployment);
        }
        Some((stored.clone(), plan))
    }
}

async fn carry_out(plan: &Plan, pass: &Pass) -> anyhow::Result<()> {
    for (old, new, reason) in &plan.sets {
        match old {
            Some(old) => _ = save::spec(pass, old, new, reason).await?,
            None => pass.write(save::create(new, reason)).await?,
        }
    }
    for (set, reason) in &plan.delete {
        pass.write(save::delete(set, reason)).await?;
    }
    match &plan.record {
        Some((Some(old), new)) => {
            _ = save::spec(pass, old, new, "its number or its outcome has changed").await?;
        }
        Some((None, new)) => {
            pass.write(save::create(new, "it records the present template").routine())
                .await?;
        }
        None => {}
    }
    for revision in &plan.expired {
        pass.write(save::delete(revision, "the history is full").routine())
            .await?;
    }
    Ok(())
}
