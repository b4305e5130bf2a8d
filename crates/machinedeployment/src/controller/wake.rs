//! Which objects each watch event wakes.

use std::time::Duration;

use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use trimtab_common::{Cache, Delta, Key, conditions, watch::Event};

use super::{
    metrics,
    state::{IndexKey, Kind, State, children, cluster_of, parent},
};
use crate::{
    model::{
        Cluster, ClusterResourceSet, ClusterResourceSetBinding, Crd, Machine, MachineDeployment,
        MachineHealthCheck, MachineSet, Unsupported, managed_fields,
        owners::{self, Object},
    },
    plan::manager::ObservedWrite,
};

/// A Cluster or a health check goes over all of its Machines, so their events are taken together for this long.
const GATHER: Duration = Duration::from_millis(100);

/// Whether the object has come or gone, or `part` of it has changed.
fn differs<'a, T, P: PartialEq>(delta: &'a Delta<T>, part: impl Fn(&'a T) -> P) -> bool {
    delta.old.as_deref().map(&part) != delta.new.as_deref().map(&part)
}

impl State {
    fn filed_under(&self, kind: Kind, key: &IndexKey) -> Vec<Key> {
        fn keys<K: Object>(cache: &Cache<K, IndexKey>, key: &IndexKey) -> Vec<Key> {
            cache.find(key).map(|object| Key::of(&**object)).collect()
        }
        match kind {
            _ if !self.queue(kind).is_open() => Vec::new(),
            Kind::Deployment => keys(&self.deployments, key),
            Kind::Set => keys(&self.sets, key),
            Kind::Machine => keys(&self.machines, key),
            Kind::Cluster | Kind::Binding => keys(&self.clusters, key),
            Kind::HealthCheck => keys(&self.health_checks, key),
            Kind::ResourceSet => keys(&self.resource_sets, key),
        }
    }

    /// Wakes the objects of `kind` that are filed under `key`.
    pub fn wake(&self, kind: Kind, key: &IndexKey) {
        for key in self.filed_under(kind, key) {
            self.queue(kind).add(key);
        }
    }

    pub fn wake_soon(&self, kind: Kind, key: &IndexKey) {
        for key in self.filed_under(kind, key) {
            self.queue(kind).add_after(key, GATHER);
        }
    }

    pub fn wake_all(&self, key: &IndexKey) {
        for kind in Kind::ALL {
            self.wake(kind, key);
        }
    }

    pub fn sweep_all(&self) {
        for kind in Kind::ALL {
            self.queue(kind).sweep(self.keys(kind));
        }
    }

    /// Wakes the controller of an object or, if it has none, all who might adopt it.
    fn wake_owner(&self, kind: Kind, meta: &ObjectMeta) {
        let key = owners::key(meta);
        match owners::controller(meta) {
            Some(owner) => self.queue(kind).add(key.sibling(&owner.name)),
            None => self.wake(kind, &IndexKey::Namespace(key.namespace)),
        }
    }

    fn wake_machines_of(&self, deployment: &MachineDeployment) {
        for set in children(&self.sets, deployment) {
            self.wake(Kind::Machine, &IndexKey::owned_by(set));
        }
    }

    fn wake_cluster_of(&self, object: &impl Object, name: &str) {
        self.wake_soon(Kind::Cluster, &IndexKey::Cluster(cluster_of(object, name)));
    }

    /// Notes it if the manager has just reconciled the object.
    fn notice_manager<K: Object>(
        &mut self,
        delta: &Delta<K>,
        observed_generation: fn(&K) -> Option<i64>,
    ) {
        if let (Some(old), Some(new)) = (&delta.old, &delta.new)
            && old.meta().uid == new.meta().uid
            && observed_generation(old) != observed_generation(new)
            && managed_fields::was_observed_by_manager(new.meta())
        {
            let object = format!("{} {}", K::kind(&()), Key::of(&**new));
            self.managers_write = Some(ObservedWrite {
                object,
                at: jiff::Timestamp::now(),
            });
        }
    }

    pub fn on_deployment(&mut self, event: Event<MachineDeployment>) {
        for delta in self.deployments.apply(event) {
            self.notice_manager(&delta, |it| it.status.as_ref()?.group.observed_generation);
            let Some(deployment) = delta.both().last() else {
                continue;
            };
            self.queue(Kind::Deployment).add(Key::of(deployment));
            self.wake_cluster_of(deployment, &deployment.spec.group.cluster_name);
            if delta.new.is_none() {
                metrics::set_blocker(&Key::of(deployment), None);
            } else if differs(&delta, |it| &it.spec) {
                self.wake(Kind::Set, &IndexKey::owned_by(deployment));
                self.wake_machines_of(deployment);
            }
        }
    }

    pub fn on_set(&mut self, event: Event<MachineSet>) {
        for delta in self.sets.apply(event) {
            self.notice_manager(&delta, |it| it.status.as_ref()?.observed_generation);
            let Some(set) = delta.both().last() else {
                continue;
            };
            self.queue(Kind::Set).add(Key::of(set));
            self.wake_cluster_of(set, &set.spec.cluster_name);
            for set in delta.both() {
                self.wake_owner(Kind::Deployment, &set.metadata);
            }
            // A new set, as after `rollout.after`, may have made its siblings old.
            if let Some(deployment) = parent(&self.deployments, set)
                && delta.new.is_some()
                && differs(&delta, ResourceExt::owner_references)
            {
                self.wake_machines_of(deployment);
            }
        }
    }

    pub fn on_machine(&mut self, event: Event<Machine>) {
        for delta in self.machines.apply(event) {
            self.notice_manager(&delta, |it| it.status.as_ref()?.observed_generation);
            metrics::count_phases(&delta);
            for machine in delta.both() {
                let cluster = IndexKey::Cluster(cluster_of(machine, &machine.spec.cluster_name));
                self.queue(Kind::Machine).add(Key::of(machine));
                self.wake_soon(Kind::Cluster, &cluster);
                self.wake_soon(Kind::HealthCheck, &cluster);
                let set = parent(&self.sets, machine);
                if set.is_some() || !machine.is_control_plane() {
                    self.wake_owner(Kind::Set, &machine.metadata);
                }
                if let Some(deployment) = set.and_then(|set| parent(&self.deployments, set)) {
                    self.queue(Kind::Deployment).add(Key::of(deployment));
                }
            }
            if let (Some(gone), None) = (&delta.old, &delta.new) {
                self.disconnect_if_unused(&cluster_of(&**gone, &gone.spec.cluster_name));
            }
        }
    }

    pub fn on_cluster(&mut self, event: Event<Cluster>) {
        for delta in self.clusters.apply(event) {
            self.notice_manager(&delta, |it| it.status.as_ref()?.observed_generation);
            let Some(key) = delta.both().next().map(Key::of) else {
                continue;
            };
            self.queue(Kind::Cluster).add(key.clone());
            let own = IndexKey::Cluster(key.clone());
            self.wake_soon(Kind::HealthCheck, &own);
            let is_new_to_its_objects =
                differs(&delta, |it| {
                    (&it.metadata.uid, owners::is_deleting(it), &it.spec)
                }) || differs(&delta, |it| conditions::holds(it.conditions(), "Stalled"));
            if is_new_to_its_objects {
                self.wake_all(&own);
            }
            if is_new_to_its_objects || differs(&delta, ResourceExt::labels) {
                self.queue(Kind::Binding).add(key.clone());
                self.wake_soon(
                    Kind::ResourceSet,
                    &IndexKey::Namespace(key.namespace.clone()),
                );
            }
            self.disconnect_if_unused(&key);
        }
    }

    pub fn on_health_check(&mut self, event: Event<MachineHealthCheck>) {
        for delta in self.health_checks.apply(event) {
            // A check that has changed or gone may free a Machine for another's verdict.
            for check in delta.both() {
                self.wake(
                    Kind::HealthCheck,
                    &IndexKey::Cluster(cluster_of(check, &check.spec.cluster_name)),
                );
            }
        }
    }

    pub fn on_resource_set(&mut self, event: Event<ClusterResourceSet>) {
        for delta in self.resource_sets.apply(event) {
            let Some(key) = delta.both().next().map(Key::of) else {
                continue;
            };
            self.queue(Kind::ResourceSet).add(key.clone());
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
                self.wake(Kind::Binding, &namespace);
                self.forget_unused_resources(&key.namespace);
            }
        }
    }

    pub fn on_binding(&mut self, event: Event<ClusterResourceSetBinding>) {
        for delta in self.bindings.apply(event) {
            let Some(key) = delta.both().next().map(Key::of) else {
                continue;
            };
            self.wake_soon(
                Kind::ResourceSet,
                &IndexKey::Namespace(key.namespace.clone()),
            );
            // A failed attempt is recorded too, and its retry keeps to its backoff.
            self.queue(Kind::Binding).add_after(key, GATHER);
        }
    }

    pub fn on_revision(&mut self, event: Event<ControllerRevision>) {
        for delta in self.revisions.apply(event) {
            for revision in delta.both() {
                self.wake_owner(Kind::Deployment, &revision.metadata);
            }
        }
    }

    pub fn on_pool(&mut self, event: Event<Unsupported>) {
        for delta in self
            .pools
            .apply(event)
            .iter()
            .filter(|delta| delta.old != delta.new)
        {
            for pool in delta.both() {
                self.wake_all(&IndexKey::Cluster(pool.key.sibling(&pool.cluster_name)));
            }
        }
    }

    pub fn on_extension(&mut self, event: Event<Unsupported>) {
        if self
            .extensions
            .apply(event)
            .iter()
            .any(|delta| delta.old != delta.new)
        {
            self.sweep_all();
        }
    }

    pub fn on_crd(&mut self, event: Event<Crd>) {
        for delta in self
            .crds
            .apply(event)
            .iter()
            .filter(|delta| delta.old != delta.new)
        {
            for crd in delta.both() {
                self.providers.remove(&crd.id);
            }
            self.sweep_all();
        }
    }

    fn disconnect_if_unused(&mut self, cluster: &Key) {
        if self.clusters.get(cluster).is_none()
            && self.machines.count(&IndexKey::Cluster(cluster.clone())) == 0
        {
            self.workloads.remove(cluster);
        }
    }
}
