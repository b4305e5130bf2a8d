//! The caches and the queues, and what each change concerns.

use std::{fmt, time::Duration};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use trimtab_cluster_api::{GroupKind, names, problem::Problem};
use trimtab_common::{Cache, Key, Queue, Text, watch::Unreadable};

use super::decisions::Decisions;
use crate::{
    model::{
        Class, Cluster, ControlPlane, Deployment, Machine, Namespace, Pool, Revision, Set,
        TemplateKey, admission::AdmissionObject,
    },
    plan::{
        policy::Policy,
        subject::{Checked, Kind, Parent, SubjectKey},
    },
};

/// A policy's status and the brake on repair go over many objects, so their changes are taken together for this long.
pub(super) const BATCH_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Index {
    Uid(Text),
    Owner(Text),
    Cluster(Key),
    Template(TemplateKey),
    Class(Key),
    ControlPlane(Key),
    /// A Machine that is unhealthy or under repair, and a set or a Cluster that lists one.
    Repair,
}

/// What the reconciler of providers' templates is asked to look at.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum TemplateWork {
    All,
    One(TemplateKey),
}

impl fmt::Display for TemplateWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("the providers' templates"),
            Self::One(template) => template.fmt(f),
        }
    }
}

/// The one key of the brake on repair, whose limits span the fleet.
pub(super) const REPAIRS: &str = "the repairs";

pub(super) struct State {
    pub deployments: Cache<Deployment, Index>,
    pub sets: Cache<Set, Index>,
    pub machines: Cache<Machine, Index>,
    pub revisions: Cache<Revision, Text>,
    pub clusters: Cache<Cluster, Index>,
    /// The kinds that guarded Clusters have.
    pub control_planes: HashMap<GroupKind, ControlPlanes>,
    pub classes: Cache<Class>,
    pub pools: Cache<Pool, Key>,
    pub namespaces: Cache<Namespace>,
    pub policies: Cache<Policy>,
    pub admission: Admission,
    pub unreadable: Vec<Unreadable>,
    /// Why a template that is in use is not safe from pruning.
    pub template_problems: HashMap<TemplateKey, String>,
    /// Templates in use that lack the finalizer, and have yet to be looked at. None until they have all been listed.
    pub unchecked_templates: Option<HashSet<TemplateKey>>,
    /// For each deployment, the template that has been found to be no revert.
    pub compared: HashMap<Key, String>,
    /// For each Cluster with a target version, what the API server has said of that.
    pub target_trials: HashMap<Key, TargetTrial>,
    /// The last answers to the checks that are wanted.
    pub checked: HashMap<SubjectKey, Checked>,
    /// For each Cluster and deployment, the names of the policies whose selectors match it. Those with none are left out.
    pub selected: HashMap<SubjectKey, Vec<Key>>,
    /// For each deployment of a guarded Cluster, what that means to it.
    pub parents: HashMap<Key, Parent>,
    /// The policies that have guarded one of this process's subjects.
    pub in_use: HashSet<Key>,
    pub watch_filter: Option<String>,
    /// The process has promised to write nothing.
    pub is_suspended: bool,
    /// Counts the times that it has begun to lead.
    pub leaderships: u64,
    pub decisions: Decisions,
    /// What has to be observed again.
    pub changed_clusters: HashSet<Key>,
    pub changed_deployments: HashSet<Key>,
    pub cluster_queue: Queue<Key>,
    pub deployment_queue: Queue<Key>,
    pub policy_queue: Queue<Key>,
    pub check_queue: Queue<SubjectKey>,
    pub repair_queue: Queue<&'static str>,
    pub template_queue: Queue<TemplateWork>,
}

/// The control planes of one kind.
pub(super) struct ControlPlanes {
    pub cache: Cache<ControlPlane>,
    /// Why the cache cannot be relied on.
    pub problem: Option<String>,
}

pub(super) struct Admission {
    pub policies: Cache<AdmissionObject>,
    pub bindings: Cache<AdmissionObject>,
    /// When either last changed.
    pub changed_at: Timestamp,
    /// The last trial of them as they are.
    pub trial: Option<Trial>,
}

pub(super) struct Trial {
    pub at: Timestamp,
    pub outcome: Result<(), Problem>,
}

pub(super) struct TargetTrial {
    pub target: String,
    /// All else that the answer depends on.
    pub circumstances: String,
    pub at: Timestamp,
    pub refusal: Option<String>,
}

fn index_set(set: &Set) -> Vec<Index> {
    let mut keys = vec![
        Index::Uid(set.meta.uid.clone()),
        Index::Owner(set.meta.owner.clone()),
    ];
    keys.extend(set.templates_to_keep().into_iter().map(Index::Template));
    keys.extend(set.repairs.is_some().then_some(Index::Repair));
    keys
}

fn index_machine(machine: &Machine) -> Vec<Index> {
    let cluster = machine.meta.key.sibling(&machine.cluster_name);
    let owner = match machine.control_plane {
        Some(_) => Index::ControlPlane(cluster.clone()),
        None => Index::Owner(machine.meta.owner.clone()),
    };
    let mut keys = vec![owner, Index::Cluster(cluster)];
    let needs_repair = machine.sickness.is_some() || machine.is_repair_allowed;
    keys.extend(needs_repair.then_some(Index::Repair));
    keys
}

fn index_cluster(cluster: &Cluster) -> Vec<Index> {
    let class = cluster
        .topology
        .iter()
        .map(|it| Index::Class(it.class.clone()));
    let control_plane = cluster.control_plane.iter();
    let control_plane =
        control_plane.map(|it| Index::ControlPlane(cluster.meta.key.sibling(&it.name)));
    let repair = cluster.annotation(names::REPAIRS).map(|_| Index::Repair);
    class.chain(control_plane).chain(repair).collect()
}

impl State {
    pub fn new(watch_filter: Option<String>) -> Self {
        Self {
            deployments: Cache::indexed(
                |it: &Deployment| it.meta.key.clone(),
                |it| {
                    vec![
                        Index::Uid(it.meta.uid.clone()),
                        Index::Cluster(it.cluster()),
                    ]
                },
            ),
            sets: Cache::indexed(|it: &Set| it.meta.key.clone(), index_set),
            machines: Cache::indexed(|it: &Machine| it.meta.key.clone(), index_machine),
            revisions: Cache::indexed(|it: &Revision| it.key.clone(), |it| vec![it.owner.clone()]),
            clusters: Cache::indexed(|it: &Cluster| it.meta.key.clone(), index_cluster),
            control_planes: HashMap::default(),
            classes: Cache::new(|it| it.key.clone()),
            pools: Cache::indexed(
                |it: &Pool| it.key.clone(),
                |it| vec![it.key.sibling(&it.cluster_name)],
            ),
            namespaces: Cache::new(|it| it.key.clone()),
            policies: Cache::new(|it| Key::of(&it.stored)),
            admission: Admission {
                policies: Cache::new(|it| it.key.clone()),
                bindings: Cache::new(|it| it.key.clone()),
                changed_at: Timestamp::now(),
                trial: None,
            },
            unreadable: Vec::new(),
            template_problems: HashMap::default(),
            unchecked_templates: None,
            compared: HashMap::default(),
            target_trials: HashMap::default(),
            checked: HashMap::default(),
            selected: HashMap::default(),
            parents: HashMap::default(),
            in_use: HashSet::default(),
            watch_filter,
            is_suspended: false,
            leaderships: 0,
            decisions: Decisions::default(),
            changed_clusters: HashSet::default(),
            changed_deployments: HashSet::default(),
            cluster_queue: Queue::new("safeguards_cluster"),
            deployment_queue: Queue::new("safeguards"),
            policy_queue: Queue::new("rolloutpolicy"),
            check_queue: Queue::new("checks"),
            repair_queue: Queue::new("repairs"),
            template_queue: Queue::new("templates"),
        }
    }

    /// Has a subject observed and reconciled again.
    pub fn touch(&mut self, key: &SubjectKey) {
        match key.kind {
            Kind::Cluster => self.touch_cluster(&key.object),
            Kind::Deployment => self.touch_deployment(&key.object),
        }
    }

    pub fn touch_cluster(&mut self, key: &Key) {
        if self.is_concerned_with(key) {
            self.changed_clusters.insert(key.clone());
            self.cluster_queue.add(key.clone());
        }
    }

    /// Spares a fleet that has no policy over Clusters nearly all the work for those.
    pub fn is_concerned_with(&self, cluster: &Key) -> bool {
        let subject = Kind::Cluster.key(cluster);
        let stored = self.clusters.get(cluster);
        let is_awaited =
            |it: &Deployment| it.template.version.as_deref() != stored.and_then(|it| it.version());
        let has_pool_to_upgrade = || {
            let mut all = self.deployments.find(&Index::Cluster(cluster.clone()));
            let has_topology = stored.is_some_and(|it| it.topology.is_some());
            has_topology && all.any(|it| it.is_topology_owned() && is_awaited(it))
        };
        self.selected.contains_key(&subject)
            || self.decisions.has(&subject)
            || stored.is_some_and(|it| it.has_marks())
            || has_pool_to_upgrade()
    }

    /// Its Cluster too, which is observed with all that is below it.
    pub fn touch_deployment(&mut self, key: &Key) {
        self.changed_deployments.insert(key.clone());
        self.deployment_queue.add(key.clone());
        if let Some(cluster) = self.deployments.get(key).map(|it| it.cluster()) {
            self.touch_cluster(&cluster);
        }
    }

    pub fn touch_found(&mut self, index: &Index) {
        let found = self.deployments.find(index);
        let keys: Vec<_> = found.map(|it| it.meta.key.clone()).collect();
        keys.iter().for_each(|key| self.touch_deployment(key));
    }

    pub fn touch_clusters(&mut self, index: &Index) {
        let keys: Vec<_> = self
            .clusters
            .find(index)
            .map(|it| it.meta.key.clone())
            .collect();
        keys.iter().for_each(|key| self.touch_cluster(key));
    }

    /// The same for the deployments of the sets that are found by `index`.
    pub fn touch_owners(&mut self, index: &Index) {
        let owners: Vec<_> = self
            .sets
            .find(index)
            .map(|it| it.meta.owner.clone())
            .collect();
        for owner in owners {
            self.touch_found(&Index::Uid(owner));
        }
    }

    pub fn touch_repairs(&self) {
        let repair = &Index::Repair;
        if self.machines.count(repair) + self.sets.count(repair) + self.clusters.count(repair) > 0 {
            self.repair_queue.add_after(REPAIRS, BATCH_PERIOD);
        }
    }

    pub fn touch_all(&mut self) {
        self.observe_all_again();
        self.cluster_queue
            .sweep(self.changed_clusters.iter().cloned());
        self.deployment_queue
            .sweep(self.deployments.keys().cloned());
        self.policy_queue.sweep(self.policies.keys().cloned());
        self.touch_repairs();
    }

    /// Forgets every decision and every answer, since another leader may have made and seen others.
    pub fn start_over(&mut self) {
        self.leaderships += 1;
        self.decisions = Decisions::default();
        self.checked.clear();
        self.observe_all_again();
    }

    fn observe_all_again(&mut self) {
        let clusters = self.clusters.keys().filter(|it| self.is_concerned_with(it));
        let clusters: Vec<_> = clusters.cloned().collect();
        self.changed_clusters.extend(clusters);
        self.changed_deployments
            .extend(self.deployments.keys().cloned());
    }
}
