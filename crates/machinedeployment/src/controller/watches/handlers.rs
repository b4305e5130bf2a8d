//! Applies each watch event to its cache, and enqueues the objects that it concerns.

use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use trimtab_common::{Delta, Key, watch::Event};

use crate::{
    controller::{
        metrics,
        state::{BATCH_PERIOD, IndexKey, Kind, State, children, cluster_of, parent},
    },
    model::{
        Cluster, ClusterResourceSet, ClusterResourceSetBinding, Crd, Machine, MachineDeployment,
        MachineHealthCheck, MachineSet, Unsupported, conditions, conditions::ConditionType,
        managed_fields, owners, owners::Object,
    },
    plan::upstream::ObservedWrite,
};

/// Whether the object has come or gone, or `part` of it has changed.
fn differs<'a, T, P: PartialEq>(delta: &'a Delta<T>, part: impl Fn(&'a T) -> P) -> bool {
    delta.old.as_deref().map(&part) != delta.new.as_deref().map(&part)
}

/// Enqueues the controller of an object or, if it has none, all who might adopt it.
fn enqueue_owner(state: &State, kind: Kind, meta: &ObjectMeta) {
    let key = owners::key(meta);
    match owners::controller(meta) {
        Some(owner) => state.queue(kind).add(key.sibling(&owner.name)),
        None => state.enqueue(kind, &IndexKey::Namespace(key.namespace)),
    }
}

fn enqueue_machines_of(state: &State, deployment: &MachineDeployment) {
    for set in children(&state.sets, deployment) {
        state.enqueue(Kind::Machine, &IndexKey::owned_by(set));
    }
}

fn enqueue_cluster_of(state: &State, object: &impl Object, name: &str) {
    state.enqueue_soon(Kind::Cluster, &IndexKey::Cluster(cluster_of(object, name)));
}

/// Notes it if the manager has just reconciled the object.
fn note_manager_write<K: Object>(
    state: &mut State,
    delta: &Delta<K>,
    observed_generation: fn(&K) -> Option<i64>,
) {
    if let (Some(old), Some(new)) = (&delta.old, &delta.new)
        && old.meta().uid == new.meta().uid
        && observed_generation(old) != observed_generation(new)
        && managed_fields::was_observed_by_manager(new.meta())
    {
        let object = format!("{} {}", K::kind(&()), Key::of(&**new));
        state.managers_write = Some(ObservedWrite {
            object,
            at: jiff::Timestamp::now(),
        });
    }
}

pub fn on_deployment(state: &mut State, event: Event<MachineDeployment>) {
    for delta in state.deployments.apply(event) {
        note_manager_write(state, &delta, |it| {
            it.status.as_ref()?.group.observed_generation
        });
        let Some(deployment) = delta.both().last() else {
            continue;
        };
        state.queue(Kind::Deployment).add(Key::of(deployment));
        enqueue_cluster_of(state, deployment, &deployment.spec.group.cluster_name);
        if delta.new.is_none() {
            metrics::set_blocker(&Key::of(deployment), None);
        } else if differs(&delta, |it| &it.spec) {
            state.enqueue(Kind::Set, &IndexKey::owned_by(deployment));
            enqueue_machines_of(state, deployment);
        }
    }
}

pub fn on_set(state: &mut State, event: Event<MachineSet>) {
    for delta in state.sets.apply(event) {
        note_manager_write(state, &delta, |it| it.status.as_ref()?.observed_generation);
        let Some(set) = delta.both().last() else {
            continue;
        };
        state.queue(Kind::Set).add(Key::of(set));
        enqueue_cluster_of(state, set, &set.spec.cluster_name);
        for set in delta.both() {
            enqueue_owner(state, Kind::Deployment, &set.metadata);
        }
        // A new set, as after `rollout.after`, may have made its siblings old.
        if let Some(deployment) = parent(&state.deployments, set)
            && delta.new.is_some()
            && differs(&delta, ResourceExt::owner_references)
        {
            enqueue_machines_of(state, deployment);
        }
    }
}

pub fn on_machine(state: &mut State, event: Event<Machine>) {
    for delta in state.machines.apply(event) {
        note_manager_write(state, &delta, |it| it.status.as_ref()?.observed_generation);
        metrics::count_phases(&delta);
        for machine in delta.both() {
            let cluster = IndexKey::Cluster(cluster_of(machine, &machine.spec.cluster_name));
            state.queue(Kind::Machine).add(Key::of(machine));
            state.enqueue_soon(Kind::Cluster, &cluster);
            state.enqueue_soon(Kind::HealthCheck, &cluster);
            let set = parent(&state.sets, machine);
            if set.is_some() || !machine.is_control_plane() {
                enqueue_owner(state, Kind::Set, &machine.metadata);
            }
            if let Some(deployment) = set.and_then(|set| parent(&state.deployments, set)) {
                state.queue(Kind::Deployment).add(Key::of(deployment));
            }
        }
        if let (Some(gone), None) = (&delta.old, &delta.new) {
            disconnect_if_unused(state, &cluster_of(&**gone, &gone.spec.cluster_name));
        }
    }
}

pub fn on_cluster(state: &mut State, event: Event<Cluster>) {
    for delta in state.clusters.apply(event) {
        note_manager_write(state, &delta, |it| it.status.as_ref()?.observed_generation);
        let Some(key) = delta.both().next().map(Key::of) else {
            continue;
        };
        state.queue(Kind::Cluster).add(key.clone());
        let own = IndexKey::Cluster(key.clone());
        state.enqueue_soon(Kind::HealthCheck, &own);
        let is_new_to_its_objects = differs(&delta, |it| {
            (&it.metadata.uid, owners::is_deleting(it), &it.spec)
        }) || differs(&delta, |it| {
            conditions::holds(it.conditions(), ConditionType::Stalled)
        });
        if is_new_to_its_objects {
            state.enqueue_all(&own);
        }
        if is_new_to_its_objects || differs(&delta, ResourceExt::labels) {
            state.queue(Kind::Binding).add(key.clone());
            state.enqueue_soon(
                Kind::ResourceSet,
                &IndexKey::Namespace(key.namespace.clone()),
            );
        }
        disconnect_if_unused(state, &key);
    }
}

pub fn on_health_check(state: &mut State, event: Event<MachineHealthCheck>) {
    for delta in state.health_checks.apply(event) {
        // A check that has changed or gone may leave a Machine for another check to mark.
        for check in delta.both() {
            state.enqueue(
                Kind::HealthCheck,
                &IndexKey::Cluster(cluster_of(check, &check.spec.cluster_name)),
            );
        }
    }
}

pub fn on_resource_set(state: &mut State, event: Event<ClusterResourceSet>) {
    for delta in state.resource_sets.apply(event) {
        let Some(key) = delta.both().next().map(Key::of) else {
            continue;
        };
        state.queue(Kind::ResourceSet).add(key.clone());
        if differs(&delta, |it| {
            (
                &it.spec,
                it.labels(),
                it.annotations(),
                it.finalizers(),
                owners::is_deleting(it),
            )
        }) {
            let namespace = IndexKey::Namespace(key.namespace.clone());
            state.enqueue(Kind::Binding, &namespace);
            state.forget_unused_resources(&key.namespace);
        }
    }
}

pub fn on_binding(state: &mut State, event: Event<ClusterResourceSetBinding>) {
    for delta in state.bindings.apply(event) {
        let Some(key) = delta.both().next().map(Key::of) else {
            continue;
        };
        state.enqueue_soon(
            Kind::ResourceSet,
            &IndexKey::Namespace(key.namespace.clone()),
        );
        // A failed attempt is recorded too, and its retry keeps to its backoff.
        state.queue(Kind::Binding).add_after(key, BATCH_PERIOD);
    }
}

pub fn on_revision(state: &mut State, event: Event<ControllerRevision>) {
    for delta in state.revisions.apply(event) {
        for revision in delta.both() {
            enqueue_owner(state, Kind::Deployment, &revision.metadata);
        }
    }
}

pub fn on_pool(state: &mut State, event: Event<Unsupported>) {
    for delta in state
        .pools
        .apply(event)
        .iter()
        .filter(|delta| delta.old != delta.new)
    {
        for pool in delta.both() {
            state.enqueue_all(&IndexKey::Cluster(pool.key.sibling(&pool.cluster_name)));
        }
    }
}

pub fn on_extension(state: &mut State, event: Event<Unsupported>) {
    if state
        .extensions
        .apply(event)
        .iter()
        .any(|delta| delta.old != delta.new)
    {
        state.sweep_all();
    }
}

pub fn on_crd(state: &mut State, event: Event<Crd>) {
    for delta in state
        .crds
        .apply(event)
        .iter()
        .filter(|delta| delta.old != delta.new)
    {
        for crd in delta.both() {
            state.providers.remove(&crd.id);
        }
        state.sweep_all();
    }
}

fn disconnect_if_unused(state: &mut State, cluster: &Key) {
    if state.clusters.get(cluster).is_none()
        && state.machines.count(&IndexKey::Cluster(cluster.clone())) == 0
    {
        state.workloads.remove(cluster);
    }
}
