//! The management cluster as observed, and which objects each watch event wakes.

use std::sync::Arc;

use foldhash::HashMap;
use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use trimtab_common::{Cache, Key, Queue, Text, watch::Event};

use super::{
    metrics,
    providers::{Crd, Provider},
    workloads::Workload,
};
use crate::{
    cli::Part,
    model::{
        Cluster, Machine, MachineDeployment, MachineSet, MachineSpec, Reference, owners,
        owners::Object,
    },
    plan::{drain::Rule, standing::Claim},
};

/// What an object can be found by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The UID of its controller.
    Owner(Text),
    /// It has no controller, and is in this namespace.
    Orphan(Text),
    Namespace(Text),
    Cluster(Key),
    /// It refers to the provider's object of this kind and key.
    Refers(Text, Key),
    /// Its Cluster and its provider ID.
    Host(Key, Text),
}

pub struct State {
    pub deployments: Cache<MachineDeployment, Term>,
    pub sets: Cache<MachineSet, Term>,
    pub machines: Cache<Machine, Term>,
    pub clusters: Cache<Cluster, Term>,
    pub revisions: Cache<ControllerRevision, Term>,
    pub drain_rules: Cache<Rule>,
    pub crds: Cache<Crd, (Text, Text)>,
    /// The kinds that are being watched, by group and kind.
    pub providers: HashMap<(Text, Text), Provider>,
    /// By Cluster.
    pub workloads: HashMap<Key, Workload>,
    pub claim: Claim,
    /// Counts the reasons to think that the caches may lack a write.
    pub doubts: u64,
    queues: [Queue<Key>; 4],
}

pub fn cluster_of(object: &impl Object, name: &str) -> Key {
    Key::of(object).sibling(name)
}

fn terms<'a>(
    object: &impl Object,
    cluster: &str,
    references: impl Iterator<Item = &'a Reference>,
) -> Vec<Term> {
    let key = Key::of(object);
    let owner = owners::controller(object.meta())
        .map_or(Term::Orphan(key.namespace.clone()), |owner| {
            Term::Owner(owner.uid.as_str().into())
        });
    let references =
        references.map(|it| Term::Refers(it.kind.as_str().into(), key.sibling(&it.name)));
    references
        .chain([
            owner,
            Term::Cluster(key.sibling(cluster)),
            Term::Namespace(key.namespace.clone()),
        ])
        .collect()
}

fn terms_of_spec(object: &impl Object, spec: &MachineSpec) -> Vec<Term> {
    let host = spec
        .provider_id
        .as_deref()
        .map(|id| Term::Host(cluster_of(object, &spec.cluster_name), id.into()));
    terms(object, &spec.cluster_name, spec.references())
        .into_iter()
        .chain(host)
        .collect()
}

/// The objects of `cache` that `owner` controls.
pub fn children<'a, K: Object>(cache: &'a Cache<K, Term>, owner: &impl Object) -> Vec<&'a K> {
    let found = cache.find(&Term::Owner(owner.uid().unwrap_or_default().into()));
    let mut children: Vec<_> = found
        .map(|child| &**child)
        .filter(|child| owners::is_controlled_by(child.meta(), owner))
        .collect();
    children.sort_by_key(|&child| (owners::created(child), &child.meta().name));
    children
}

/// The controller of `child`, if that is in `cache`.
pub fn parent<'a, K: Object>(cache: &'a Cache<K, Term>, child: &impl Object) -> Option<&'a Arc<K>> {
    cache
        .get(&Key::of(child).sibling(&owners::controller(child.meta())?.name))
        .filter(|owner| owners::is_controlled_by(child.meta(), &***owner))
}

pub fn orphans<'a, K: Object>(cache: &'a Cache<K, Term>, beside: &Key) -> Vec<&'a K> {
    cache
        .find(&Term::Orphan(beside.namespace.clone()))
        .map(|orphan| &**orphan)
        .collect()
}

impl State {
    pub fn new(claim: Claim) -> Self {
        let of_cluster = |it: &Cluster| {
            terms(
                it,
                &it.name_any(),
                it.spec
                    .infrastructure_ref
                    .iter()
                    .chain(&it.spec.control_plane_ref),
            )
        };
        Self {
            deployments: Cache::indexed(Key::of, |it: &MachineDeployment| {
                terms_of_spec(it, &it.spec.group.template.spec)
            }),
            sets: Cache::indexed(Key::of, |it: &MachineSet| {
                terms_of_spec(it, &it.spec.template.spec)
            }),
            machines: Cache::indexed(Key::of, |it: &Machine| terms_of_spec(it, &it.spec)),
            clusters: Cache::indexed(Key::of, of_cluster),
            revisions: Cache::indexed(Key::of, |it: &ControllerRevision| {
                terms(it, "", std::iter::empty())
            }),
            drain_rules: Cache::new(|rule| {
                Key::new(
                    rule.metadata.namespace.as_deref().unwrap_or_default(),
                    rule.metadata.name.as_deref().unwrap_or_default(),
                )
            }),
            crds: Cache::indexed(|crd| Key::global(&crd.name), |crd| vec![crd.id()]),
            providers: HashMap::default(),
            workloads: HashMap::default(),
            claim,
            doubts: 0,
            queues: ["machinedeployment", "machineset", "machine", "cluster"].map(Queue::new),
        }
    }

    pub fn queue(&self, part: Part) -> &Queue<Key> {
        &self.queues[part as usize]
    }

    pub fn keys(&self, part: Part) -> Vec<Key> {
        match part {
            Part::MachineDeployment => self.deployments.keys().cloned().collect(),
            Part::MachineSet => self.sets.keys().cloned().collect(),
            Part::Machine => self.machines.keys().cloned().collect(),
            Part::Cluster => self.clusters.keys().cloned().collect(),
        }
    }

    /// Wakes the objects of `part` that are filed under `term`.
    pub fn wake(&self, part: Part, term: &Term) {
        fn keys<K: Object>(cache: &Cache<K, Term>, term: &Term) -> Vec<Key> {
            cache.find(term).map(|object| Key::of(&**object)).collect()
        }
        let keys = match part {
            _ if !self.queue(part).is_open() => return,
            Part::MachineDeployment => keys(&self.deployments, term),
            Part::MachineSet => keys(&self.sets, term),
            Part::Machine => keys(&self.machines, term),
            Part::Cluster => keys(&self.clusters, term),
        };
        keys.into_iter().for_each(|key| self.queue(part).add(key));
    }

    pub fn wake_all(&self, term: &Term) {
        [
            Part::MachineDeployment,
            Part::MachineSet,
            Part::Machine,
            Part::Cluster,
        ]
        .into_iter()
        .for_each(|part| self.wake(part, term));
    }

    pub fn sweep_all(&self) {
        [
            Part::MachineDeployment,
            Part::MachineSet,
            Part::Machine,
            Part::Cluster,
        ]
        .into_iter()
        .for_each(|part| self.queue(part).sweep(self.keys(part)));
    }

    /// Wakes the controller of an object or, if it has none, all who might adopt it.
    fn wake_owner(&self, part: Part, meta: &ObjectMeta) {
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        match owners::controller(meta) {
            Some(owner) => self.queue(part).add(Key::new(namespace, &owner.name)),
            None => self.wake(part, &Term::Namespace(namespace.into())),
        }
    }

    fn wake_machines_of(&self, deployment: &MachineDeployment) {
        children(&self.sets, deployment).iter().for_each(|set| {
            self.wake(
                Part::Machine,
                &Term::Owner(set.uid().unwrap_or_default().into()),
            )
        });
    }

    /// A Cluster that is being deleted waits for each of its objects.
    fn wake_cluster_of(&self, object: &impl Object, name: &str) {
        if let Some(cluster) = self
            .clusters
            .get(&cluster_of(object, name))
            .filter(|cluster| owners::is_deleting(&***cluster))
        {
            self.queue(Part::Cluster).add(Key::of(&**cluster));
        }
    }

    pub fn on_deployment(&mut self, event: Event<MachineDeployment>) {
        for delta in self.deployments.apply(event) {
            let Some(deployment) = delta.both().last() else {
                continue;
            };
            self.queue(Part::MachineDeployment).add(Key::of(deployment));
            self.wake_cluster_of(deployment, &deployment.spec.group.cluster_name);
            if delta.new.is_none() {
                metrics::set_blocker(&Key::of(deployment), None);
            } else if delta
                .old
                .as_ref()
                .is_none_or(|old| old.spec != deployment.spec)
            {
                self.wake(
                    Part::MachineSet,
                    &Term::Owner(deployment.uid().unwrap_or_default().into()),
                );
                self.wake_machines_of(deployment);
            }
        }
    }

    pub fn on_set(&mut self, event: Event<MachineSet>) {
        for delta in self.sets.apply(event) {
            let Some(set) = delta.both().last() else {
                continue;
            };
            self.queue(Part::MachineSet).add(Key::of(set));
            self.wake_cluster_of(set, &set.spec.cluster_name);
            delta
                .both()
                .for_each(|set| self.wake_owner(Part::MachineDeployment, &set.metadata));
            // A new set, as after `rollout.after`, may have made its siblings old.
            if let Some(deployment) = parent(&self.deployments, set)
                && delta
                    .old
                    .as_ref()
                    .is_none_or(|old| old.owner_references() != set.owner_references())
            {
                self.wake_machines_of(deployment);
            }
        }
    }

    pub fn on_machine(&mut self, event: Event<Machine>) {
        for delta in self.machines.apply(event) {
            metrics::count_phases(&delta);
            for machine in delta.both() {
                self.queue(Part::Machine).add(Key::of(machine));
                self.wake_owner(Part::MachineSet, &machine.metadata);
                parent(&self.sets, machine)
                    .and_then(|set| parent(&self.deployments, &**set))
                    .inspect(|it| self.queue(Part::MachineDeployment).add(Key::of(&***it)));
                self.wake_cluster_of(machine, &machine.spec.cluster_name);
            }
            for gone in delta.old.iter().filter(|_| delta.new.is_none()) {
                self.disconnect_if_unused(&cluster_of(&**gone, &gone.spec.cluster_name));
            }
        }
    }

    pub fn on_cluster(&mut self, event: Event<Cluster>) {
        for delta in self.clusters.apply(event) {
            let Some(key) = delta.both().next().map(Key::of) else {
                continue;
            };
            self.queue(Part::Cluster).add(key.clone());
            let [old, new] = [&delta.old, &delta.new].map(|cluster| {
                cluster
                    .as_ref()
                    .map(|it| (&it.metadata.uid, &it.metadata.deletion_timestamp, &it.spec))
            });
            if old != new {
                self.wake_all(&Term::Cluster(key.clone()));
            }
            self.disconnect_if_unused(&key);
        }
    }

    pub fn on_revision(&mut self, event: Event<ControllerRevision>) {
        for delta in self.revisions.apply(event) {
            delta
                .both()
                .for_each(|revision| self.wake_owner(Part::MachineDeployment, &revision.metadata));
        }
    }

    pub fn on_crd(&mut self, event: Event<Crd>) {
        for delta in self
            .crds
            .apply(event)
            .iter()
            .filter(|delta| delta.old != delta.new)
        {
            delta
                .both()
                .for_each(|crd| drop(self.providers.remove(&crd.id())));
            self.sweep_all();
        }
    }

    fn disconnect_if_unused(&mut self, cluster: &Key) {
        if self.clusters.get(cluster).is_none()
            && self.machines.count(&Term::Cluster(cluster.clone())) == 0
        {
            self.workloads.remove(cluster);
        }
    }
}
