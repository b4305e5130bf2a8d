//! The caches and the queues, and a deployment's view of them.

use std::{fmt, time::Duration};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use trimtab_cluster_api::{names, owners, problem::Problem};
use trimtab_common::{Cache, Key, Queue, Text, watch::Unreadable};

use super::decisions::Decisions;
use crate::{
    model::{
        Cluster, Deployment, Machine, Namespace, Set, TemplateKey, admission::AdmissionObject,
    },
    plan::{
        deployment::{Family, View, observe},
        policy::Policy,
    },
};

/// A policy's status goes over all of its deployments, so their changes are taken together for this long.
const BATCH_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Index {
    Uid(Text),
    Owner(Text),
    Cluster(Key),
    Template(TemplateKey),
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

pub(super) struct State {
    pub deployments: Cache<Deployment, Index>,
    pub sets: Cache<Set, Index>,
    pub machines: Cache<Machine, Text>,
    pub revisions: Cache<ControllerRevision, Text>,
    pub clusters: Cache<Cluster>,
    pub namespaces: Cache<Namespace>,
    pub policies: Cache<Policy>,
    pub admission: Admission,
    pub unreadable: Vec<Unreadable>,
    /// Why a template that is in use is not safe from pruning.
    pub template_problems: HashMap<TemplateKey, String>,
    /// Templates in use that lack the finalizer, and have yet to be looked at. None until they have all been listed.
    pub unchecked_templates: Option<HashSet<TemplateKey>>,
    /// For each deployment, the names of the policies whose selectors match it.
    pub selected: HashMap<Key, Vec<Key>>,
    /// The policies that have guarded one of this process's deployments.
    pub in_use: HashSet<Key>,
    pub watch_filter: Option<String>,
    /// The process has promised to write nothing.
    pub is_suspended: bool,
    /// Counts the times that it has begun to lead.
    pub leaderships: u64,
    pub decisions: Decisions,
    /// Deployments that have to be observed again.
    changed: HashSet<Key>,
    pub deployment_queue: Queue<Key>,
    pub policy_queue: Queue<Key>,
    pub template_queue: Queue<TemplateWork>,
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

impl State {
    pub fn new(watch_filter: Option<String>) -> Self {
        Self {
            deployments: Cache::indexed(
                |it: &Deployment| it.meta.key.clone(),
                |it| {
                    let cluster = it.meta.key.sibling(&it.cluster_name);
                    vec![Index::Uid(it.meta.uid.clone()), Index::Cluster(cluster)]
                },
            ),
            sets: Cache::indexed(
                |it: &Set| it.meta.key.clone(),
                |it| {
                    let own = [
                        Index::Uid(it.meta.uid.clone()),
                        Index::Owner(it.meta.owner.clone()),
                    ];
                    let templates = it.templates_to_keep().into_iter().map(Index::Template);
                    templates.chain(own).collect()
                },
            ),
            machines: Cache::indexed(
                |it: &Machine| it.meta.key.clone(),
                |it| vec![it.meta.owner.clone()],
            ),
            revisions: Cache::indexed(Key::of, |it: &ControllerRevision| vec![owner_of(it)]),
            clusters: Cache::new(|it| it.key.clone()),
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
            selected: HashMap::default(),
            in_use: HashSet::default(),
            watch_filter,
            is_suspended: false,
            leaderships: 0,
            decisions: Decisions::default(),
            changed: HashSet::default(),
            deployment_queue: Queue::new("safeguards"),
            policy_queue: Queue::new("rolloutpolicy"),
            template_queue: Queue::new("templates"),
        }
    }

    /// Has a deployment observed and reconciled again.
    pub fn touch(&mut self, deployment: Key) {
        self.changed.insert(deployment.clone());
        self.deployment_queue.add(deployment);
    }

    pub fn touch_found(&mut self, index: &Index) {
        let found = self.deployments.find(index);
        let keys: Vec<_> = found.map(|it| it.meta.key.clone()).collect();
        keys.into_iter().for_each(|key| self.touch(key));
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

    pub fn touch_all(&mut self) {
        self.changed.extend(self.deployments.keys().cloned());
        self.deployment_queue
            .sweep(self.deployments.keys().cloned());
        self.policy_queue.sweep(self.policies.keys().cloned());
    }

    /// Forgets every decision, since another leader may have made others.
    pub fn start_over(&mut self) {
        self.leaderships += 1;
        self.decisions = Decisions::default();
        self.changed.extend(self.deployments.keys().cloned());
    }

    /// Brings every decision up to date, and enqueues whatever a new one concerns.
    pub fn decide(&mut self, now: Timestamp) {
        for key in std::mem::take(&mut self.changed) {
            let subject = self.view(&key, now).as_ref().and_then(observe);
            self.decisions.observe(&key, subject);
        }
        let policies = &self.policies;
        let find = |name: &str| policies.get(&Key::global(name)).map(|it| &**it);
        let changed = self.decisions.update(find, now);
        for key in changed.subjects {
            self.deployment_queue.add(key);
        }
        for name in changed.policies {
            self.policy_queue
                .add_after(Key::global(&name), BATCH_PERIOD);
        }
    }

    /// As [`Self::decide`], for a reconcile that time alone may have caused.
    pub fn decide_afresh(&mut self, deployment: &Key, now: Timestamp) {
        self.changed.insert(deployment.clone());
        self.decide(now);
    }

    pub fn selects(&self, policy: &Policy, deployment: &Deployment) -> bool {
        let namespace = Key::global(&deployment.meta.key.namespace);
        let labels = self.namespaces.get(&namespace).map(|it| &it.labels);
        policy.selects(&deployment.labels, labels)
    }

    /// None if the deployment has gone, or is not this process's.
    pub fn view(&self, key: &Key, now: Timestamp) -> Option<View<'_>> {
        let deployment = &**self.deployments.get(key)?;
        let filter = self.watch_filter.as_ref();
        if filter.is_some() && deployment.labels.get(names::WATCH_FILTER) != filter {
            return None;
        }

        let owner = Index::Owner(deployment.meta.uid.clone());
        let mut sets: Vec<_> = self.sets.find(&owner).collect();
        sets.sort_by_key(|set| (set.made_at, set.revision, &set.meta.key));
        let sets = sets.into_iter().map(|set| Family {
            set,
            machines: self.machines.find(&set.meta.uid).map(|it| &**it).collect(),
        });
        let cluster = key.sibling(&deployment.cluster_name);
        let mut view = View {
            deployment,
            cluster: self.clusters.get(&cluster).map(|it| &**it),
            sets: sets.collect(),
            revisions: (self.revisions.find(&deployment.meta.uid).map(|it| &**it)).collect(),
            policies: Vec::new(),
            is_readable: !self.unreadable.iter().any(|it| belongs_to(it, deployment)),
            template_problem: None,
            now,
        };
        view.policies = self.policies_of(&view);
        view.template_problem = self.template_problem(&view);
        Some(view)
    }

    fn policies_of(&self, view: &View) -> Vec<&Policy> {
        let find = |key: &Key| self.policies.get(key).map(|it| &**it);
        let selected = self.selected.get(&view.deployment.meta.key);
        let mut policies: Vec<_> = selected.into_iter().flatten().filter_map(find).collect();
        let recorded = view
            .deployment
            .annotation(names::POLICIES)
            .unwrap_or_default();
        let recorded = recorded
            .split(',')
            .filter_map(|name| find(&Key::global(name)));
        policies.extend(recorded.filter(|it| it.has_invalid_selector()));
        policies.sort_by_key(|it| it.name());
        policies
    }

    /// Whether it is known what, if anything, is wrong with the deployment's templates.
    pub fn has_checked_templates(&self, view: &View) -> bool {
        let mut templates = view.sets.iter().flat_map(|it| it.set.templates_to_keep());
        self.unchecked_templates.as_ref().is_some_and(|unchecked| {
            unchecked.is_empty() || templates.all(|it| !unchecked.contains(&it))
        })
    }

    fn template_problem(&self, view: &View) -> Option<&str> {
        if self.template_problems.is_empty() {
            return None;
        }
        let mut templates = view.sets.iter().flat_map(|it| it.set.templates_to_keep());
        templates.find_map(|it| self.template_problems.get(&it).map(String::as_str))
    }
}

pub(super) fn owner_of(revision: &ControllerRevision) -> Text {
    owners::controller(&revision.metadata)
        .map_or("", |it| &it.uid)
        .into()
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
