//! One reconcile of a MachineDeployment.

use std::time::Duration;

use trimtab_common::{Key, Pass, events::Event};

use super::{
    Keeper, metrics, save,
    state::{children, cluster_of, orphans},
};
use crate::plan::{
    deployment::{self, View},
    history,
};

impl Keeper {
    pub(super) async fn keep_deployment(
        &self,
        key: &Key,
        pass: &Pass,
    ) -> anyhow::Result<Option<Duration>> {
        let (stored, specs) = {
            let state = self.state.lock();
            let Some(stored) = state
                .deployments
                .get(key)
                .filter(|it| state.claim.covers(&it.metadata))
                .cloned()
            else {
                return Ok(None);
            };
            let present = &stored.spec.group.template.spec;
            let fallback = history::last_good(&stored, &children(&state.revisions, &*stored))
                .and_then(|good| history::restore(present, good));
            let specs: Vec<_> = fallback.into_iter().chain([present.clone()]).collect();
            (stored, specs)
        };
        self.watch_kinds(
            specs
                .iter()
                .flat_map(|spec| spec.references().cloned())
                .collect::<Vec<_>>(),
        )
        .await;
        let plan =
            {
                let state = self.state.lock();
                // Sets are resized by writes to them, so nothing else would notice an edit since.
                if state.deployments.get(key).is_none_or(|now| {
                    now.metadata.resource_version != stored.metadata.resource_version
                }) {
                    return Ok(None);
                }
                deployment::plan(&View {
                    deployment: &stored,
                    cluster: state
                        .clusters
                        .get(&cluster_of(&*stored, &stored.spec.group.cluster_name))
                        .map(|it| &**it),
                    sets: children(&state.sets, &*stored)
                        .into_iter()
                        .map(|set| (set, children(&state.machines, set)))
                        .collect(),
                    orphans: orphans(&state.sets, key),
                    revisions: children(&state.revisions, &*stored),
                    find_templates: &|spec| state.find_templates(key, spec),
                    is_name_taken: &|name| state.sets.get(&key.sibling(name)).is_some(),
                    claim: &state.claim,
                    now: jiff::Timestamp::now(),
                })
            };
        metrics::set_blocker(key, plan.blocker.clone());
        // The finalizer and the defaults are stored before anything depends on them.
        if save::spec(
            pass,
            &*stored,
            &plan.deployment,
            plan.rolled_back
                .as_deref()
                .unwrap_or("defaults, finalizer or revision"),
        )
        .await?
            && !pass.is_dry_run()
        {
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
        save::status(pass, &*stored, &plan.deployment).await?;
        Ok(plan.again)
    }
}
