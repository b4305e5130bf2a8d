//! Keeps the brake on repair. It has one key, so each plan has seen all the writes of the one before.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_cluster_api::{
    collections::{CLUSTERS, MACHINES, SETS},
    freshness, names,
};
use trimtab_common::{Collection, Key, Reconciler, Write, Writer};

use super::{
    context::{Context, time_until},
    metrics,
    state::{Index, REPAIRS, State},
    views,
};
use crate::{
    model::{Cluster, Set},
    plan::repair::{self, Group, Health, Summary},
};

pub(super) struct RepairReconciler {
    pub context: Arc<Context>,
    /// The last plan's, by the name of a policy. None until the cache has a former leader's writes.
    pub summaries: Mutex<Option<BTreeMap<String, Summary>>>,
}

impl Reconciler for RepairReconciler {
    type Key = &'static str;

    fn keys(&self) -> Vec<&'static str> {
        vec![REPAIRS]
    }

    fn on_started_leading(&self) {
        *self.summaries.lock() = None;
    }

    async fn reconcile(
        &self,
        _: &&'static str,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        let context = &self.context;
        if context.state.lock().is_suspended {
            return Ok(None);
        }
        let has_brakes = |groups: &[(Group, _)]| groups.iter().any(|(it, _)| !it.brakes.is_empty());
        if self.summaries.lock().is_none() && has_brakes(&groups(&context.state.lock())) {
            context.catch_up(writer).await?;
            freshness::catch_up(writer.api(), &context.scoped(&MACHINES), |_| true).await?;
            *self.summaries.lock() = Some(BTreeMap::new());
        }
        let (planned, changes_at) = self.plan();
        // One Machine's trouble does not stop the others.
        let mut outcome = Ok(());
        for write in planned {
            outcome = outcome.and(writer.write(write).await);
        }
        outcome?;
        Ok(time_until(changes_at))
    }
}

impl RepairReconciler {
    fn plan(&self) -> (Vec<Write>, Option<Timestamp>) {
        let state = self.context.state.lock();
        let (groups, kinds): (Vec<_>, Vec<_>) = groups(&state).into_iter().unzip();
        let plan = repair::plan(&groups, Timestamp::now());
        let mut summaries = self.summaries.lock();
        let Some(last) = summaries.as_mut() else {
            // Brakes that have only just appeared bring another reconcile.
            if groups.iter().any(|it| !it.brakes.is_empty()) {
                return (Vec::new(), Some(Timestamp::now()));
            }
            return (writes(plan, kinds), None);
        };
        if *last != plan.summaries {
            for name in last.keys().chain(plan.summaries.keys()) {
                state.policy_queue.add(Key::global(name));
            }
            last.clone_from(&plan.summaries);
            metrics::set_repairs(last);
        }
        let changes_at = plan.changes_at;
        (writes(plan, kinds), changes_at)
    }
}

fn writes(plan: repair::Plan, kinds: Vec<&Collection>) -> Vec<Write> {
    let owners = plan.owners.into_iter().zip(kinds);
    let owners = owners.filter_map(|(patch, kind)| Some(patch?.into_write(kind)));
    owners
        .chain(plan.machines.into_iter().map(|it| it.into_write(&MACHINES)))
        .collect()
}

/// How one policy's repairs stand.
pub(super) fn summary(state: &State, policy: &str, now: Timestamp) -> Summary {
    let groups: Vec<_> = groups(state).into_iter().map(|(group, _)| group).collect();
    repair::plan(&groups, now)
        .summaries
        .remove(policy)
        .unwrap_or_default()
}

/// Each set and control plane that has an unhealthy Machine or a repair, with the kind that lists those.
fn groups(state: &State) -> Vec<(Group<'_>, &'static Collection)> {
    let mut sets: HashSet<_> = state
        .sets
        .find(&Index::Repair)
        .map(|it| it.meta.uid.clone())
        .collect();
    let mut clusters: HashSet<_> = state
        .clusters
        .find(&Index::Repair)
        .map(|it| it.meta.key.clone())
        .collect();
    for machine in state.machines.find(&Index::Repair) {
        match machine.control_plane {
            Some(_) => clusters.insert(machine.meta.key.sibling(&machine.cluster_name)),
            None => sets.insert(machine.meta.owner.clone()),
        };
    }
    let mut healths = BTreeMap::new();
    let mut health = |key: Key| {
        let machines = state.machines.find(&Index::Cluster(key.clone()));
        let count = || Health::of(key.clone(), machines.map(|it| &**it));
        healths.entry(key.clone()).or_insert_with(count).clone()
    };
    let mut groups = Vec::new();
    for set in sets
        .into_iter()
        .filter_map(|uid| state.sets.find(&Index::Uid(uid)).next())
    {
        groups.extend(of_set(state, set, &mut health).map(|it| (it, &*SETS)));
    }
    for cluster in clusters.iter().filter_map(|key| state.clusters.get(key)) {
        groups.extend(of_control_plane(state, cluster, &mut health).map(|it| (it, &*CLUSTERS)));
    }
    groups
}

fn of_set<'a>(
    state: &'a State,
    set: &'a Set,
    health: &mut impl FnMut(Key) -> Health,
) -> Option<Group<'a>> {
    let deployment = state
        .deployments
        .find(&Index::Uid(set.meta.owner.clone()))
        .next()?;
    let view = views::deployment(state, &deployment.meta.key, Timestamp::now())?;
    let machines = state.machines.find(&Index::Owner(set.meta.uid.clone()));
    Some(Group {
        owner: &set.meta,
        listed: set.repairs.as_deref(),
        machines: machines.map(|it| &**it).collect(),
        replicas: set.replicas,
        brakes: set
            .marks
            .record
            .iter()
            .flat_map(|it| it.record.brakes())
            .collect(),
        cluster: health(deployment.cluster()),
        is_paused: view.may_be_stale(),
    })
}

fn of_control_plane<'a>(
    state: &'a State,
    cluster: &'a Cluster,
    health: &mut impl FnMut(Key) -> Health,
) -> Option<Group<'a>> {
    let view = views::cluster(state, &cluster.meta.key, Timestamp::now())?;
    let replicas = view.control_plane().and_then(|it| it.replicas);
    Some(Group {
        owner: &cluster.meta,
        is_paused: view.is_paused(),
        listed: cluster.annotation(names::REPAIRS),
        replicas: replicas.unwrap_or(view.control_plane_machines.len()),
        machines: view.control_plane_machines,
        brakes: cluster
            .record
            .iter()
            .flat_map(|it| it.record.brakes())
            .collect(),
        cluster: health(cluster.meta.key.clone()),
    })
}
