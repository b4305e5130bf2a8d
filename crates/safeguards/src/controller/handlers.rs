//! Applies each watch event to its cache, and enqueues what it concerns.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use trimtab_cluster_api::metrics::set_blocker;
use trimtab_common::{Cache, Delta, Key, watch::Event};

use super::state::{Index, State, TemplateWork, owner_of};
use crate::{
    model::{Cluster, Deployment, Machine, Namespace, Set, admission::AdmissionObject},
    plan::policy::Policy,
};

/// Whether the object has come or gone, or `part` of it has changed.
fn differs<'a, T, P: PartialEq>(delta: &'a Delta<T>, part: impl Fn(&'a T) -> P) -> bool {
    delta.old.as_deref().map(&part) != delta.new.as_deref().map(&part)
}

/// Finds the policies that select a deployment. No other event has to go through them all.
fn select(state: &mut State, deployment: &Deployment) {
    let policies = state.policies.all();
    let selecting = policies.filter(|it| state.selects(it, deployment));
    let names = selecting.map(|it| Key::of(&it.stored)).collect();
    state.selected.insert(deployment.meta.key.clone(), names);
}

pub(super) fn on_deployment(state: &mut State, event: Event<Deployment>) {
    for delta in state.deployments.apply(event) {
        let Some(deployment) = delta.both().last() else {
            continue;
        };
        let key = &deployment.meta.key;
        if delta.new.is_none() {
            state.selected.remove(key);
            set_blocker(key, None);
        } else if differs(&delta, |it| &it.labels) {
            select(state, deployment);
        }
        // The same apply may have replaced a template, which strips its finalizer.
        if differs(&delta, |it| it.generation) {
            let sets = state.sets.find(&Index::Owner(deployment.meta.uid.clone()));
            for template in sets.flat_map(|it| it.templates_to_keep()) {
                state.template_queue.add(TemplateWork::One(template));
            }
        }
        state.touch(key.clone());
    }
}

pub(super) fn on_set(state: &mut State, event: Event<Set>) {
    for delta in state.sets.apply(event) {
        let is_use_new = differs(&delta, Set::templates_to_keep);
        for set in delta.both() {
            state.touch_found(&Index::Uid(set.meta.owner.clone()));
            for template in set.templates_to_keep().into_iter().filter(|_| is_use_new) {
                state.template_queue.add(TemplateWork::One(template));
            }
        }
    }
}

pub(super) fn on_machine(state: &mut State, event: Event<Machine>) {
    for delta in state.machines.apply(event) {
        for machine in delta.both() {
            state.touch_owners(&Index::Uid(machine.meta.owner.clone()));
        }
    }
}

pub(super) fn on_revision(state: &mut State, event: Event<ControllerRevision>) {
    for delta in state.revisions.apply(event) {
        for revision in delta.both() {
            state.touch_found(&Index::Uid(owner_of(revision)));
        }
    }
}

pub(super) fn on_cluster(state: &mut State, event: Event<Cluster>) {
    for delta in state.clusters.apply(event) {
        if let Some(cluster) = delta.both().next().filter(|_| delta.old != delta.new) {
            state.touch_found(&Index::Cluster(cluster.key.clone()));
        }
    }
}

pub(super) fn on_namespace(state: &mut State, event: Event<Namespace>) {
    for delta in state.namespaces.apply(event) {
        let Some(namespace) = delta.both().next().filter(|_| delta.old != delta.new) else {
            continue;
        };
        let all = state.deployments.all();
        let own: Vec<_> = all
            .filter(|it| it.meta.key.namespace == namespace.key.name)
            .cloned()
            .collect();
        for deployment in own {
            select(state, &deployment);
            state.touch(deployment.meta.key.clone());
        }
    }
}

pub(super) fn on_policy(state: &mut State, event: Event<Policy>) {
    for delta in state.policies.apply(event) {
        let Some(key) = delta.both().next().map(|it| Key::of(&it.stored)) else {
            continue;
        };
        state.policy_queue.add(key.clone());
        if delta.new.is_none() {
            state.in_use.remove(&key);
        }
        if differs(&delta, |it| (&it.stored.metadata.uid, &it.stored.spec)) {
            on_rules_changed(state, &key, delta.new.as_deref());
        }
    }
}

fn on_rules_changed(state: &mut State, key: &Key, policy: Option<&Policy>) {
    state.decisions.on_rules_changed(&key.name);
    let members = state.decisions.members(&key.name);
    let mut concerned: Vec<_> = members.iter().map(|it| it.subject.key.clone()).collect();
    let deployments: Vec<_> = state.deployments.all().cloned().collect();
    for deployment in deployments {
        let selects = policy.is_some_and(|it| state.selects(it, &deployment));
        let Some(selected) = state.selected.get_mut(&deployment.meta.key) else {
            continue;
        };
        if selects != selected.contains(key) {
            selected.retain(|it| it != key);
            if selects {
                selected.push(key.clone());
            }
            concerned.push(deployment.meta.key.clone());
        }
    }
    concerned.into_iter().for_each(|key| state.touch(key));
}

pub(super) fn on_admission_policy(state: &mut State, event: Event<AdmissionObject>) {
    on_admission(state, event, |state| &mut state.admission.policies);
}

pub(super) fn on_admission_binding(state: &mut State, event: Event<AdmissionObject>) {
    on_admission(state, event, |state| &mut state.admission.bindings);
}

fn on_admission(
    state: &mut State,
    event: Event<AdmissionObject>,
    cache: fn(&mut State) -> &mut Cache<AdmissionObject>,
) {
    if cache(state).apply(event).iter().any(|it| it.old != it.new) {
        state.admission.changed_at = Timestamp::now();
        state.admission.trial = None;
        state.touch_all();
    }
}
