//! Brings the decisions up to date with the caches: first those about Clusters, then those about their deployments.

use foldhash::HashSet;
use jiff::Timestamp;
use trimtab_common::Key;

use super::{
    state::{BATCH_PERIOD, Index, State},
    views,
};
use crate::plan::{
    cluster, deployment,
    subject::{Kind, Subject, SubjectKey},
};

/// Also enqueues whatever a new decision concerns.
pub(super) fn decide(state: &mut State, now: Timestamp) {
    let mut clusters = std::mem::take(&mut state.changed_clusters);
    for key in &clusters {
        let view = views::cluster(state, key, now);
        let subject = view.as_ref().and_then(cluster::observe);
        observe(state, &Kind::Cluster.key(key), subject);
    }
    // Time alone may decide a deployment's queue again here, so those must be as they are now.
    observe_deployments(state, now);
    clusters.extend(update(state, now));
    for key in &clusters {
        renew_parents(state, key, now);
    }
    observe_deployments(state, now);
    let decided = update(state, now);
    state.changed_clusters.extend(decided);
}

/// The same, for a reconcile that time alone may have caused.
pub(super) fn decide_afresh(state: &mut State, key: &SubjectKey, now: Timestamp) {
    let cluster = match key.kind {
        Kind::Cluster => Some(key.object.clone()),
        Kind::Deployment => {
            state.changed_deployments.insert(key.object.clone());
            state.deployments.get(&key.object).map(|it| it.cluster())
        }
    };
    let cluster = cluster.filter(|it| state.is_concerned_with(it));
    state.changed_clusters.extend(cluster);
    decide(state, now);
}

fn observe(state: &mut State, key: &SubjectKey, mut subject: Option<Subject>) {
    match &mut subject {
        Some(subject) => subject.checked = state.checked.get(key).cloned(),
        None => drop(state.checked.remove(key)),
    }
    state.decisions.observe(key, subject);
}

/// Passes over those whose Cluster is guarded, and has yet to say what that means to them.
fn observe_deployments(state: &mut State, now: Timestamp) {
    for key in std::mem::take(&mut state.changed_deployments) {
        let view = views::deployment(state, &key, now);
        let is_early = view.as_ref().is_some_and(|it| {
            let cluster = Kind::Cluster.key(&it.deployment.cluster());
            it.parent.is_none() && !it.deployment.meta.is_deleting && state.decisions.has(&cluster)
        });
        if is_early {
            state.changed_deployments.insert(key);
        } else {
            let subject = view.as_ref().and_then(deployment::observe);
            observe(state, &Kind::Deployment.key(&key), subject);
        }
    }
}

/// Returns the Clusters that have a new decision.
fn update(state: &mut State, now: Timestamp) -> HashSet<Key> {
    let policies = &state.policies;
    let find = |name: &str| policies.get(&Key::global(name)).map(|it| &**it);
    let changed = state.decisions.update(find, now);
    for name in changed.policies {
        state
            .policy_queue
            .add_after(Key::global(&name), BATCH_PERIOD);
    }
    let mut clusters = HashSet::default();
    for key in changed.subjects {
        follow_checks(state, &key);
        match key.kind {
            Kind::Cluster => {
                state.cluster_queue.add(key.object.clone());
                clusters.insert(key.object);
            }
            Kind::Deployment => state.deployment_queue.add(key.object),
        }
    }
    clusters
}

/// An answer counts only for as long as the checks are being repeated.
fn follow_checks(state: &mut State, key: &SubjectKey) {
    let wanted = state
        .decisions
        .get(key)
        .and_then(|it| it.decision.wants_checks);
    if wanted == state.checked.get(key).map(|it| it.stage) {
        return;
    }
    if state.checked.remove(key).is_some() {
        state.touch(key);
    }
    if wanted.is_some() {
        state.check_queue.add(key.clone());
    }
}

fn renew_parents(state: &mut State, key: &Key, now: Timestamp) {
    let member = state.decisions.get(&Kind::Cluster.key(key));
    let view = member.and_then(|_| views::cluster(state, key, now));
    let parents = view
        .zip(member)
        .map(|(view, it)| cluster::parents(&view, it.subject, it.decision));
    let mut parents = parents.unwrap_or_default();
    let all = state.deployments.find(&Index::Cluster(key.clone()));
    for deployment in all.map(|it| it.meta.key.clone()).collect::<Vec<_>>() {
        let position = parents.iter().position(|(key, _)| *key == deployment);
        let parent = position.map(|it| parents.swap_remove(it).1);
        if state.parents.get(&deployment) == parent.as_ref() {
            continue;
        }
        match parent {
            Some(parent) => state.parents.insert(deployment.clone(), parent),
            None => state.parents.remove(&deployment),
        };
        state.changed_deployments.insert(deployment.clone());
        state.deployment_queue.add(deployment);
    }
}
