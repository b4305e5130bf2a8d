//! The management cluster as observed, and how its objects are found.

use std::sync::Arc;

use foldhash::HashMap;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use trimtab_common::{Cache, Key, Queue, Text};

use super::{providers::Provider, resource_set::ResourceWatch, workloads::Workload};
use crate::{
    model::{
        Cluster, ClusterResourceSet, ClusterResourceSetBinding, Crd, GroupKind, Machine,
        MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet, MachineSpec,
        Reference, ResourceRef, Unsupported, VERSION,
        owners::{self, Object},
    },
    plan::{Problem, manager::ObservedWrite, standing::Claim, takeover},
};

/// A kind that has a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    Set,
    Machine,
    Cluster,
    HealthCheck,
    ResourceSet,
    /// Its keys are those of Clusters, whether or not they have a binding yet.
    Binding,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Deployment,
        Self::Set,
        Self::Machine,
        Self::Cluster,
        Self::HealthCheck,
        Self::ResourceSet,
        Self::Binding,
    ];

    fn queue_name(self) -> &'static str {
        match self {
            Self::Deployment => "machinedeployment",
            Self::Set => "machineset",
            Self::Machine => "machine",
            Self::Cluster => "cluster",
            Self::HealthCheck => "machinehealthcheck",
            Self::ResourceSet => "clusterresourceset",
            Self::Binding => "clusterresourcesetbinding",
        }
    }
}

/// What an object can be found by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexKey {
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

impl IndexKey {
    pub fn owned_by(owner: &impl Object) -> Self {
        Self::Owner(owner.meta().uid.as_deref().unwrap_or_default().into())
    }
}

pub struct State {
    pub deployments: Cache<MachineDeployment, IndexKey>,
    pub sets: Cache<MachineSet, IndexKey>,
    pub machines: Cache<Machine, IndexKey>,
    pub clusters: Cache<Cluster, IndexKey>,
    pub revisions: Cache<ControllerRevision, IndexKey>,
    pub health_checks: Cache<MachineHealthCheck, IndexKey>,
    pub resource_sets: Cache<ClusterResourceSet, IndexKey>,
    pub bindings: Cache<ClusterResourceSetBinding, IndexKey>,
    pub drain_rules: Cache<MachineDrainRule>,
    pub pools: Cache<Unsupported, IndexKey>,
    pub extensions: Cache<Unsupported>,
    pub crds: Cache<Crd, GroupKind>,
    /// The providers' kinds that are being watched.
    pub providers: HashMap<GroupKind, Provider>,
    /// The `ConfigMaps` and Secrets that resource sets name, by namespace.
    pub resources: HashMap<(Text, ResourceRef), ResourceWatch>,
    /// By Cluster.
    pub workloads: HashMap<Key, Workload>,
    pub claim: Claim,
    pub managers_write: Option<ObservedWrite>,
    /// Counts the reasons to think that the caches may lack a write.
    pub doubts: u64,
    queues: [Queue<Key>; Kind::ALL.len()],
}

pub fn cluster_of(object: &impl Object, name: &str) -> Key {
    Key::of(object).sibling(name)
}

fn index<'a>(
    object: &impl Object,
    cluster: &str,
    references: impl IntoIterator<Item = &'a Reference>,
) -> Vec<IndexKey> {
    let key = Key::of(object);
    let owner = match owners::controller(object.meta()) {
        Some(owner) => IndexKey::Owner(owner.uid.as_str().into()),
        None => IndexKey::Orphan(key.namespace.clone()),
    };
    let references = references
        .into_iter()
        .map(|it| IndexKey::Refers(it.kind.as_str().into(), key.sibling(&it.name)));
    references
        .chain([
            owner,
            IndexKey::Cluster(key.sibling(cluster)),
            IndexKey::Namespace(key.namespace.clone()),
        ])
        .collect()
}

fn index_by_spec(object: &impl Object, spec: &MachineSpec) -> Vec<IndexKey> {
    let mut keys = index(object, &spec.cluster_name, spec.references());
    keys.extend(
        spec.provider_id
            .as_deref()
            .map(|id| IndexKey::Host(cluster_of(object, &spec.cluster_name), id.into())),
    );
    keys
}

/// The objects that are filed under `key`, by name.
pub fn sorted<'a, K: Object>(cache: &'a Cache<K, IndexKey>, key: &IndexKey) -> Vec<&'a K> {
    let mut found: Vec<_> = cache.find(key).map(|object| &**object).collect();
    found.sort_by_key(|&object| &object.meta().name);
    found
}

/// The objects of `cache` that `owner` controls, oldest first.
pub fn children<'a, K: Object>(cache: &'a Cache<K, IndexKey>, owner: &impl Object) -> Vec<&'a K> {
    let found = cache.find(&IndexKey::owned_by(owner)).map(|child| &**child);
    let mut children: Vec<_> = found
        .filter(|child| owners::is_controlled_by(child.meta(), owner))
        .collect();
    children.sort_by_key(|&child| (owners::created(child), &child.meta().name));
    children
}

/// The controller of `child`, if that is in `cache`.
pub fn parent<'a, K: Object>(cache: &'a Cache<K, IndexKey>, child: &impl Object) -> Option<&'a K> {
    let owner = cache.get(&Key::of(child).sibling(&owners::controller(child.meta())?.name))?;
    owners::is_controlled_by(child.meta(), &**owner).then_some(owner)
}

pub fn orphans<'a, K: Object>(cache: &'a Cache<K, IndexKey>, beside: &Key) -> Vec<&'a K> {
    cache
        .find(&IndexKey::Orphan(beside.namespace.clone()))
        .map(|orphan| &**orphan)
        .collect()
}

impl State {
    pub fn new(claim: Claim) -> Self {
        Self {
            deployments: Cache::indexed(Key::of, |it: &MachineDeployment| {
                index_by_spec(it, &it.spec.group.template.spec)
            }),
            sets: Cache::indexed(Key::of, |it: &MachineSet| {
                index_by_spec(it, &it.spec.template.spec)
            }),
            machines: Cache::indexed(Key::of, |it: &Machine| index_by_spec(it, &it.spec)),
            clusters: Cache::indexed(Key::of, |it: &Cluster| {
                index(it, &it.name_any(), it.spec.references())
            }),
            revisions: Cache::indexed(Key::of, |it: &ControllerRevision| index(it, "", [])),
            health_checks: Cache::indexed(Key::of, |it: &MachineHealthCheck| {
                index(it, &it.spec.cluster_name, [])
            }),
            resource_sets: Cache::indexed(Key::of, |it: &ClusterResourceSet| index(it, "", [])),
            bindings: Cache::indexed(Key::of, |it: &ClusterResourceSetBinding| {
                index(it, &it.name_any(), [])
            }),
            drain_rules: Cache::default(),
            pools: Cache::indexed(
                |it| it.key.clone(),
                |it| vec![IndexKey::Cluster(it.key.sibling(&it.cluster_name))],
            ),
            extensions: Cache::new(|it| it.key.clone()),
            crds: Cache::indexed(|crd| Key::global(&crd.name), |crd| vec![crd.id.clone()]),
            providers: HashMap::default(),
            resources: HashMap::default(),
            workloads: HashMap::default(),
            claim,
            managers_write: None,
            doubts: 0,
            queues: Kind::ALL.map(|kind| Queue::new(kind.queue_name())),
        }
    }

    pub fn queue(&self, kind: Kind) -> &Queue<Key> {
        &self.queues[kind as usize]
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        match kind {
            Kind::Deployment => self.deployments.keys().cloned().collect(),
            Kind::Set => self.sets.keys().cloned().collect(),
            Kind::Machine => self.machines.keys().cloned().collect(),
            Kind::Cluster => self.clusters.keys().cloned().collect(),
            Kind::HealthCheck => self.health_checks.keys().cloned().collect(),
            Kind::ResourceSet => self.resource_sets.keys().cloned().collect(),
            Kind::Binding => self
                .clusters
                .keys()
                .chain(self.bindings.keys())
                .cloned()
                .collect(),
        }
    }

    pub fn cluster(&self, key: &Key) -> Option<&Cluster> {
        self.clusters.get(key).map(|cluster| &**cluster)
    }

    pub fn crd(&self, kind: &GroupKind) -> Option<&Arc<Crd>> {
        self.crds.find(kind).next()
    }

    /// Whether some client may read objects of kind `K` as v1beta1.
    pub fn serves_v1beta1<K: Object>(&self) -> bool {
        self.crd(&GroupKind::of::<K>())
            .is_some_and(|crd| crd.serves("v1beta1") && crd.serves(VERSION))
    }

    /// Why Trimtab cannot stand in for the manager on this Cluster.
    pub fn obstacle(&self, cluster: &Cluster, webhooks_only: bool) -> Option<Problem> {
        let own = IndexKey::Cluster(Key::of(cluster));
        let deployments = sorted(&self.deployments, &own)
            .into_iter()
            .map(|it| &it.spec.group);
        let groups = deployments.chain(sorted(&self.sets, &own).into_iter().map(|it| &it.spec));
        let mut view = takeover::View {
            cluster,
            templates: groups
                .flat_map(|spec| spec.template.spec.references())
                .collect(),
            pools: self.pools.find(&own).map(|it| &**it).collect(),
            find_crd: &|kind| self.crd(kind).map(|it| &**it),
        };
        let mut installation = takeover::Installation {
            core_crds: self
                .crds
                .all()
                .map(|it| &**it)
                .filter(|crd| crd.is_core())
                .collect(),
            extensions: self.extensions.all().map(|it| &**it).collect(),
            keeps_webhooks: webhooks_only || self.claim.beside_manager,
        };
        // The same message each time, or each reconcile would write another.
        view.pools.sort_by_key(|it| &it.key);
        installation.core_crds.sort_by_key(|it| &it.name);
        installation.extensions.sort_by_key(|it| &it.key);
        view.verdict(&installation)
    }
}
