//! The caches and the queues.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use trimtab_common::{Cache, Key, Queue, Text, upstream::UpstreamGuard};

use super::{
    index::{IndexKey, index, index_by_spec, sorted},
    kind::Kind,
    provider::Provider,
    resource::ResourceWatch,
    workload::Workload,
};
use crate::{
    model::{
        Cluster, ClusterResourceSet, ClusterResourceSetBinding, Crd, External, GroupKind, Machine,
        MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet, MachineSpec,
        Reference, ResourceRef, Unsupported, VERSION, conditions::Reason, owners::Object,
    },
    plan::{
        Problem, providers::locate, resource_set::content::Lookup, scope::Scope, takeover,
        upstream::ObservedWrite,
    },
};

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
    pub scope: Scope,
    pub upstream: UpstreamGuard<String>,
    pub managers_write: Option<ObservedWrite>,
    /// Counts the reasons to think that the caches may lack a write.
    pub invalidations: u64,
    queues: [Queue<Key>; Kind::ALL.len()],
}

impl State {
    pub fn new(scope: Scope) -> Self {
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
            scope,
            upstream: UpstreamGuard::default(),
            managers_write: None,
            invalidations: 0,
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
            keeps_webhooks: webhooks_only || self.scope.beside_manager,
        };
        // The same message each time, or each reconcile would write another.
        view.pools.sort_by_key(|it| &it.key);
        installation.core_crds.sort_by_key(|it| &it.name);
        installation.extensions.sort_by_key(|it| &it.key);
        view.verdict(&installation)
    }

    pub fn indexed_by(&self, kind: Kind, key: &IndexKey) -> Vec<Key> {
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

    /// Enqueues the objects of `kind` that are indexed by `key`.
    pub fn enqueue(&self, kind: Kind, key: &IndexKey) {
        for key in self.indexed_by(kind, key) {
            self.queue(kind).add(key);
        }
    }

    pub fn enqueue_soon(&self, kind: Kind, key: &IndexKey) {
        for key in self.indexed_by(kind, key) {
            self.queue(kind).add_after(key, BATCH_PERIOD);
        }
    }

    pub fn enqueue_all(&self, key: &IndexKey) {
        for kind in Kind::ALL {
            self.enqueue(kind, key);
        }
    }

    pub fn sweep_all(&self) {
        for kind in Kind::ALL {
            self.queue(kind).sweep(self.keys(kind));
        }
    }

    /// The kind of `reference`, once it has been listed.
    pub fn provider(&self, reference: &Reference) -> Result<&Provider, Problem> {
        let unlisted = || {
            Problem::new(
                Reason::ProviderNotFound,
                format!(
                    "the objects of kind {} have not been listed yet",
                    reference.kind
                ),
            )
        };
        let id = reference.group_kind();
        let Some(provider) = self.providers.get(&id) else {
            locate(reference, self.crd(&id).map(|crd| &**crd))?;
            return Err(unlisted());
        };
        let status = provider.watch.status().borrow();
        if status.synced {
            Ok(provider)
        } else {
            Err(status
                .problem
                .as_ref()
                .map_or_else(unlisted, |why| Problem::new(Reason::ProviderNotFound, why)))
        }
    }

    /// The object that `reference` names, in the namespace of `beside`.
    pub fn external(&self, beside: &Key, reference: &Reference) -> Result<&External, Problem> {
        let object = self
            .provider(reference)?
            .objects
            .get(&beside.sibling(&reference.name));
        object.map(Arc::as_ref).ok_or_else(|| {
            Problem::new(Reason::DoesNotExist, format!("{reference} does not exist"))
        })
    }

    pub fn find_templates(&self, beside: &Key, spec: &MachineSpec) -> Result<(), Problem> {
        spec.references()
            .try_for_each(|template| match self.external(beside, template) {
                _ if !template.kind.ends_with("Template") => Err(Problem::new(
                    Reason::InvalidSpec,
                    format!("{template} is not of a kind that ends in Template"),
                )),
                Err(Problem {
                    reason: Reason::DoesNotExist,
                    message,
                }) => Err(Problem::new(Reason::TemplateNotFound, message)),
                outcome => outcome.map(drop),
            })
    }

    pub fn resource(&self, namespace: &Text, resource: &ResourceRef) -> Lookup {
        self.resources
            .get(&(namespace.clone(), resource.clone()))
            .map_or(Lookup::Pending, |it| it.lookup.clone())
    }

    pub fn forget_unused_resources(&mut self, namespace: &Text) {
        let sets = self
            .resource_sets
            .find(&IndexKey::Namespace(namespace.clone()));
        let used: Vec<_> = sets.flat_map(|set| &set.spec.resources).collect();
        self.resources
            .retain(|(own, resource), _| own != namespace || used.contains(&resource));
    }
}

/// A Cluster or a health check goes over all of its Machines, so their events are taken together for this long.
pub const BATCH_PERIOD: Duration = Duration::from_millis(100);
