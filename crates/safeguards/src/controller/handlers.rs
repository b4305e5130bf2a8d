//! Applies each watch event to its cache, and enqueues what it concerns.

use jiff::Timestamp;
use trimtab_cluster_api::metrics::set_blocker;
use trimtab_common::{Cache, Delta, Key, watch::Event};

use super::state::{Index, State, TemplateWork};
use crate::{
    model::{
        Class, Cluster, Deployment, Machine, Namespace, Pool, Revision, Set,
        admission::AdmissionObject,
    },
    plan::{
        policy::Policy,
        subject::{Kind, SubjectKey},
    },
};

/// Whether the object has come or gone, or `part` of it has changed.
fn differs<'a, T, P: PartialEq>(delta: &'a Delta<T>, part: impl Fn(&'a T) -> P) -> bool {
    delta.old.as_deref().map(&part) != delta.new.as_deref().map(&part)
}

fn selects(state: &State, policy: &Policy, key: &SubjectKey) -> bool {
    let labels = match key.kind {
        Kind::Cluster => state.clusters.get(&key.object).map(|it| &it.labels),
        Kind::Deployment => state.deployments.get(&key.object).map(|it| &it.labels),
    };
    let namespace = state.namespaces.get(&Key::global(&key.object.namespace));
    labels.is_some_and(|labels| policy.selects(key.kind, labels, namespace.map(|it| &it.labels)))
}

fn set_selected(state: &mut State, key: &SubjectKey, policies: Vec<Key>) {
    if policies.is_empty() {
        state.selected.remove(key);
    } else {
        state.selected.insert(key.clone(), policies);
    }
}

/// Finds the policies that select a subject. No other event has to go through them all.
fn select(state: &mut State, key: &SubjectKey) {
    let selecting = state.policies.all().filter(|it| selects(state, it, key));
    set_selected(
        state,
        key,
        selecting.map(|it| Key::of(&it.stored)).collect(),
    );
}

fn subjects(state: &State) -> impl Iterator<Item = SubjectKey> {
    let clusters = state.clusters.keys().map(|it| Kind::Cluster.key(it));
    clusters.chain(state.deployments.keys().map(|it| Kind::Deployment.key(it)))
}

pub(super) fn on_deployment(state: &mut State, event: Event<Deployment>) {
    for delta in state.deployments.apply(event) {
        let Some(deployment) = delta.both().last() else {
            continue;
        };
        let key = &deployment.meta.key;
        if delta.new.is_none() {
            state.parents.remove(key);
            state.compared.remove(key);
            state.touch_cluster(&deployment.cluster());
            set_blocker(key, None);
        }
        if differs(&delta, |it| &it.labels) {
            select(state, &Kind::Deployment.key(key));
        }
        // The same apply may have replaced a template, which strips its finalizer.
        if differs(&delta, |it| it.generation) {
            let sets = state.sets.find(&Index::Owner(deployment.meta.uid.clone()));
            for template in sets.flat_map(|it| it.templates_to_keep()) {
                state.template_queue.add(TemplateWork::One(template));
            }
        }
        state.touch_deployment(key);
    }
    state.touch_repairs();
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
    state.touch_repairs();
}

pub(super) fn on_machine(state: &mut State, event: Event<Machine>) {
    // Before the event, which may end the last repair.
    state.touch_repairs();
    for delta in state.machines.apply(event) {
        for machine in delta.both() {
            match machine.control_plane {
                Some(_) => state.touch_cluster(&machine.meta.key.sibling(&machine.cluster_name)),
                None => state.touch_owners(&Index::Uid(machine.meta.owner.clone())),
            }
        }
    }
    state.touch_repairs();
}

pub(super) fn on_revision(state: &mut State, event: Event<Revision>) {
    for delta in state.revisions.apply(event) {
        for revision in delta.both() {
            state.touch_found(&Index::Uid(revision.owner.clone()));
        }
    }
}

pub(super) fn on_cluster(state: &mut State, event: Event<Cluster>) {
    for delta in state.clusters.apply(event) {
        let Some(key) = delta.both().next().map(|it| &it.meta.key) else {
            continue;
        };
        if delta.new.is_none() {
            state.target_trials.remove(key);
        }
        if differs(&delta, |it| &it.labels) {
            select(state, &Kind::Cluster.key(key));
        }
        state.touch_cluster(key);
        if differs(&delta, |it| (it.is_paused, &it.topology)) {
            state.touch_found(&Index::Cluster(key.clone()));
        }
    }
    state.touch_repairs();
}

pub(super) fn on_class(state: &mut State, event: Event<Class>) {
    for delta in state.classes.apply(event) {
        if let Some(class) = delta.both().next().filter(|_| delta.old != delta.new) {
            state.touch_clusters(&Index::Class(class.key.clone()));
        }
    }
}

pub(super) fn on_pool(state: &mut State, event: Event<Pool>) {
    for delta in state.pools.apply(event) {
        for pool in delta.both().filter(|_| delta.old != delta.new) {
            state.touch_cluster(&pool.key.sibling(&pool.cluster_name));
        }
    }
}

pub(super) fn on_namespace(state: &mut State, event: Event<Namespace>) {
    for delta in state.namespaces.apply(event) {
        let Some(namespace) = delta.both().next().filter(|_| delta.old != delta.new) else {
            continue;
        };
        let own = subjects(state).filter(|it| it.object.namespace == namespace.key.name);
        for key in own.collect::<Vec<_>>() {
            select(state, &key);
            state.touch(&key);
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
    // They were answers to other queries.
    concerned.iter().for_each(|it| _ = state.checked.remove(it));
    for subject in subjects(state).collect::<Vec<_>>() {
        let is_selected = policy.is_some_and(|it| selects(state, it, &subject));
        let stored = state.selected.get(&subject).map_or(&[][..], Vec::as_slice);
        if is_selected != stored.contains(key) {
            let others = stored.iter().filter(|it| *it != key);
            let policies = others.chain(is_selected.then_some(key)).cloned().collect();
            set_selected(state, &subject, policies);
            concerned.push(subject);
        }
    }
    for subject in concerned {
        state.touch(&subject);
        state.check_queue.add(subject);
    }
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
