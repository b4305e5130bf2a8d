//! A Cluster's and a deployment's view of the caches.

use jiff::Timestamp;
use trimtab_cluster_api::{names, values::Map};
use trimtab_common::{Key, watch::Unreadable};

use super::state::{Index, State};
use crate::{
    model::{Cluster, ControlPlane, Deployment},
    plan::{
        cluster,
        deployment::{self, Family},
        policy::Policy,
        subject::{Kind, SubjectKey},
    },
};

/// Whether an object with these labels is this process's.
fn covers(state: &State, labels: &Map) -> bool {
    let filter = state.watch_filter.as_ref();
    filter.is_none() || labels.get(names::WATCH_FILTER) == filter
}

/// None if the Cluster has gone, or is not this process's.
pub(super) fn cluster<'a>(
    state: &'a State,
    key: &Key,
    now: Timestamp,
) -> Option<cluster::View<'a>> {
    let cluster = state
        .clusters
        .get(key)
        .filter(|it| covers(state, &it.labels))?;
    let below = state.deployments.find(&Index::Cluster(key.clone()));
    let below = below.filter(|it| !it.meta.is_deleting);
    let mut deployments: Vec<_> = below
        .filter_map(|it| deployment(state, &it.meta.key, now))
        .collect();
    deployments.sort_by_key(|it| &it.deployment.meta.key);
    let mut pools: Vec<_> = state.pools.find(key).map(|it| &*it.key.name).collect();
    pools.sort_unstable();
    let members = state.machines.find(&Index::ControlPlane(key.clone()));
    let class = cluster
        .topology
        .as_ref()
        .and_then(|it| state.classes.get(&it.class));
    let recorded = cluster
        .record
        .iter()
        .flat_map(|it| it.record.policies.keys());
    let trial = state.target_trials.get(key);
    let trial = trial.filter(|it| cluster.target().as_ref() == Some(&it.target));
    Some(cluster::View {
        cluster,
        control_plane: control_plane(state, cluster),
        control_plane_machines: members.map(|it| &**it).collect(),
        deployments,
        class: class.map(|it| &*it.fingerprint),
        pools,
        policies: policies_of(state, &Kind::Cluster.key(key), recorded.map(String::as_str)),
        target_refusal: trial.and_then(|it| it.refusal.as_deref()),
        now,
    })
}

fn control_plane<'a>(
    state: &'a State,
    cluster: &Cluster,
) -> Result<Option<&'a ControlPlane>, String> {
    let Some(reference) = &cluster.control_plane else {
        return Ok(None);
    };
    let kind = state.control_planes.get(&reference.group_kind());
    let kind = kind.ok_or("its kind has yet to be listed")?;
    kind.problem.clone().map_or(Ok(()), Err)?;
    let found = kind.cache.get(&cluster.meta.key.sibling(&reference.name));
    let found = found.ok_or_else(|| format!("{reference} does not exist"))?;
    Ok(Some(found))
}

/// None if the deployment has gone, or is not this process's.
pub(super) fn deployment<'a>(
    state: &'a State,
    key: &Key,
    now: Timestamp,
) -> Option<deployment::View<'a>> {
    let deployment = state
        .deployments
        .get(key)
        .filter(|it| covers(state, &it.labels))?;
    let owner = Index::Owner(deployment.meta.uid.clone());
    let mut sets: Vec<_> = state.sets.find(&owner).collect();
    sets.sort_by_key(|set| (set.made_at, set.revision, &set.meta.key));
    let sets = sets.into_iter().map(|set| {
        let machines = state.machines.find(&Index::Owner(set.meta.uid.clone()));
        Family {
            set,
            machines: machines.map(|it| &**it).collect(),
        }
    });
    let recorded = deployment.annotation(names::POLICIES).unwrap_or_default();
    let mut view = deployment::View {
        deployment,
        cluster: state.clusters.get(&deployment.cluster()).map(|it| &**it),
        parent: state.parents.get(key),
        sets: sets.collect(),
        revisions: (state.revisions.find(&deployment.meta.uid).map(|it| &**it)).collect(),
        policies: policies_of(
            state,
            &Kind::Deployment.key(key),
            recorded.split_terminator(','),
        ),
        is_readable: !state.unreadable.iter().any(|it| belongs_to(it, deployment)),
        template_problem: None,
        now,
    };
    view.template_problem = template_problem(state, &view);
    Some(view)
}

/// Those that select it, and those of the `recorded` ones that select nothing since their selector is invalid.
fn policies_of<'a, 'r>(
    state: &'a State,
    key: &SubjectKey,
    recorded: impl Iterator<Item = &'r str>,
) -> Vec<&'a Policy> {
    let find = |key: &Key| state.policies.get(key).map(|it| &**it);
    let selected = state.selected.get(key).into_iter().flatten();
    let mut policies: Vec<_> = selected.filter_map(find).collect();
    let recorded = recorded.filter_map(|name| find(&Key::global(name)));
    policies.extend(recorded.filter(|it| it.has_invalid_selector()));
    policies.sort_by_key(|it| it.name());
    policies
}

/// Whether it is known what, if anything, is wrong with the deployment's templates.
pub(super) fn has_checked_templates(state: &State, view: &deployment::View) -> bool {
    let mut templates = view.sets.iter().flat_map(|it| it.set.templates_to_keep());
    state.unchecked_templates.as_ref().is_some_and(|unchecked| {
        unchecked.is_empty() || templates.all(|it| !unchecked.contains(&it))
    })
}

fn template_problem<'a>(state: &'a State, view: &deployment::View) -> Option<&'a str> {
    if state.template_problems.is_empty() {
        return None;
    }
    let mut templates = view.sets.iter().flat_map(|it| it.set.templates_to_keep());
    templates.find_map(|it| state.template_problems.get(&it).map(String::as_str))
}

/// Whether the unreadable object is the deployment itself, or one of its sets or Machines.
fn belongs_to(object: &Unreadable, deployment: &Deployment) -> bool {
    let key = &deployment.meta.key;
    let labels = object.metadata.labels.as_ref();
    let owner = labels.and_then(|it| it.get(names::DEPLOYMENT_NAME));
    match &*object.kind.resource().kind {
        "MachineDeployment" => object.key == *key,
        "MachineSet" | "Machine" => {
            object.key.namespace == key.namespace && owner.is_some_and(|it| key.name == &**it)
        }
        _ => false,
    }
}
