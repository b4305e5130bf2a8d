//! One deployment with all that is below it, and what allowing its change would set off.

use std::cmp::Reverse;

use jiff::Timestamp;
use trimtab_cluster_api::{
    conditions::ConditionType, history::History, names, progress::Blocker, rollback,
};

use crate::{
    model::{
        Cluster, Deployment, Machine, Revision, Set, format2,
        policy::Approval,
        record::{Record, SetRecord},
    },
    plan::{
        policy::Policy,
        report::Status,
        subject::{Parent, Work},
        turn,
    },
};

pub struct View<'a> {
    pub deployment: &'a Deployment,
    pub cluster: Option<&'a Cluster>,
    /// Set while its Cluster is guarded whole.
    pub parent: Option<&'a Parent>,
    /// Its own sets, oldest first.
    pub sets: Vec<Family<'a>>,
    pub revisions: Vec<&'a Revision>,
    /// Those that select it, by name.
    pub policies: Vec<&'a Policy>,
    /// Its Cluster, its sets and its Machines can all be read.
    pub is_readable: bool,
    /// Why a template that its sets use is not safe from pruning.
    pub template_problem: Option<&'a str>,
    pub now: Timestamp,
}

/// A set and its Machines.
pub struct Family<'a> {
    pub set: &'a Set,
    pub machines: Vec<&'a Machine>,
}

impl<'a> Family<'a> {
    /// Those that are not being deleted.
    pub fn live(&self) -> impl Iterator<Item = &'a Machine> {
        self.machines
            .iter()
            .copied()
            .filter(|it| !it.meta.is_deleting)
    }

    pub fn available(&self) -> usize {
        self.live().filter(|it| it.is_available()).count()
    }

    pub fn has_joined(&self) -> bool {
        let record = self.set.marks.record.as_ref();
        record.is_some_and(|it| it.has_joined) || self.machines.iter().any(|it| it.has_node)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.set.meta.uid == other.set.meta.uid
    }
}

impl<'a> View<'a> {
    pub fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.sets.iter().flat_map(|it| &it.machines).copied()
    }

    /// The sets that are not being deleted.
    pub fn live_sets(&self) -> impl Iterator<Item = &Family<'a>> + Clone {
        self.sets.iter().filter(|it| !it.set.meta.is_deleting)
    }

    /// The set that has the deployment's template: of those that do, the largest, then the oldest.
    pub fn current(&self) -> Option<&Family<'a>> {
        let deployment = self.deployment;
        let after = deployment.due_rollout(self.now);
        self.live_sets()
            .filter(|it| it.set.template == deployment.template)
            .filter(|it| after.is_none_or(|after| it.set.made_at >= after.as_second()))
            .min_by_key(|it| Reverse(it.set.replicas))
    }

    /// The other sets, as long as they are there or have Machines.
    pub fn old(&self) -> impl Iterator<Item = &Family<'a>> + Clone {
        let current = self.current();
        self.sets.iter().filter(move |it| {
            current.is_none_or(|current| !current.is(it))
                && !(it.set.meta.is_deleting && it.machines.is_empty())
        })
    }

    /// The set with the highest revision. The manager heals only that one.
    pub fn latest(&self) -> Option<&Family<'a>> {
        self.live_sets().max_by_key(|it| it.set.revision)
    }

    /// Whether the manager has yet to make the current set, or to make an old one current again. Until that is
    /// admitted it writes to no set.
    pub fn awaits_first_step(&self) -> bool {
        self.current().is_none_or(|current| {
            let mut others = self.live_sets().filter(|it| !it.is(current));
            others.any(|it| it.set.revision >= current.set.revision)
        })
    }

    /// Whether, if it is held, nobody but the safeguards can resize its sets.
    pub fn is_sized_by_safeguards(&self) -> bool {
        self.awaits_first_step() && !self.deployment.is_paused() && !self.may_be_stale()
    }

    /// Even an empty old set must have gone: a return to its template would stop the healing of the others.
    pub fn is_finished(&self) -> bool {
        let replicas = self.deployment.bounds.replicas;
        let is_full = |it: &Family| it.machines.len() == replicas && it.available() == replicas;
        self.current().is_some_and(is_full) && self.old().next().is_none()
    }

    pub(in crate::plan) fn status(&self) -> Status<'a> {
        Status {
            meta: &self.deployment.meta,
            generation: self.deployment.generation,
            conditions: &self.deployment.conditions,
            now: self.now,
        }
    }

    /// Whether somebody has let its present change go unguarded.
    pub fn is_released(&self) -> bool {
        let released = self.deployment.annotation(names::RELEASED);
        released.is_some_and(|it| it == self.deployment.change(self.now))
    }

    /// The Kubernetes version of its oldest Machines.
    pub fn version(&self) -> Option<&'a str> {
        let oldest = self.sets.iter().find(|it| !it.machines.is_empty());
        let template = oldest.map_or(&self.deployment.template, |it| &it.set.template);
        template.version.as_deref()
    }

    /// The newest copy on any set.
    pub fn stored_record(&self) -> Option<&'a SetRecord> {
        let copies = self
            .sets
            .iter()
            .filter_map(|it| it.set.marks.record.as_deref());
        copies.max_by_key(|it| it.serial)
    }

    /// The stored record, with its turn brought up to the present change. None if it is not guarded.
    pub fn record(&self) -> Option<Record> {
        let mut record = match self.stored_record() {
            Some(stored) => stored.record.clone(),
            None => self.record_from_annotations()?,
        };
        let change = self.deployment.change(self.now);
        record.turn = record.turn.map(|it| turn::follow_edit(it, &change));
        Some(record)
    }

    /// For a deployment that has no set yet, only sets that were made while Trimtab was away, or a record in format 2.
    fn record_from_annotations(&self) -> Option<Record> {
        let inherited = || {
            self.sets
                .iter()
                .find_map(|it| it.set.marks.policies.as_deref())
        };
        let names = self
            .deployment
            .annotation(names::POLICIES)
            .or_else(inherited)?;
        // What they asked for is not known, so the strictest is assumed.
        let policies = names
            .split_terminator(',')
            .map(|name| (name.to_owned(), Approval::Manual));
        Some(Record {
            policies: policies.collect(),
            turn: format2::turn(self.deployment),
            allowed: format2::allowed(self.deployment),
            ..Record::default()
        })
    }

    /// Whether the safeguards have left anything on it.
    pub fn has_marks(&self) -> bool {
        let deployment = self.deployment;
        self.sets.iter().any(|it| it.set.is_guarded())
            || deployment.condition(ConditionType::RolloutHeld).is_some()
            || [names::POLICIES, names::RELEASED]
                .iter()
                .any(|key| deployment.annotation(key).is_some())
    }

    /// Whether its Machines' statuses may be out of date, as in the middle of `clusterctl move`.
    pub fn may_be_stale(&self) -> bool {
        !self.is_readable
            || self.cluster.is_none_or(|it| it.is_paused)
            || self.pause_annotation().is_some()
    }

    pub fn pause_annotation(&self) -> Option<&str> {
        let mark = self.deployment.annotation(names::PAUSED);
        mark.filter(|mark| *mark != names::PAUSED_FOR_MANAGER)
    }

    /// Whether none of its Machines has ever had a Node. That can be told only of a deployment that is seen for the
    /// first time, so it is recorded.
    pub fn has_first_machines(&self) -> bool {
        let deployment = self.deployment;
        let is_first_seen = deployment.annotation(names::POLICIES).is_none()
            && !self.sets.iter().any(|it| it.set.is_guarded());
        let was_new = deployment.annotation(names::FIRST_MACHINES).is_some()
            || is_first_seen && !self.may_be_stale();
        was_new
            && (self.sets.is_empty() || deployment.bounds.replicas > 0)
            && !self.sets.iter().any(Family::has_joined)
    }

    pub fn work(&self, record: &Record) -> Work {
        const FIRST: Work = Work::Harmless("it makes its first Machines");
        const SAME: Work = Work::Harmless("every working Machine has its template already");
        let old = self.old();
        let has_old_sets = old.clone().next().is_some();
        let Some(current) = self.current() else {
            return if self.has_first_machines() || !has_old_sets {
                FIRST
            } else {
                Work::Rollout
            };
        };
        // A restored set may have yet to adopt its Machines, so one that wants any is not empty.
        let is_empty = |it: &Family| it.machines.is_empty() && it.set.replicas == 0;
        if old.clone().all(is_empty) {
            return if self.awaits_first_step() {
                SAME
            } else {
                Work::Nothing
            };
        }
        let is_returning = record.turn.as_ref().is_some_and(|it| it.gave_up.is_some());
        let is_working = |it: &Family| it.has_joined() && !is_empty(it);
        if self.has_first_machines() {
            FIRST
        } else if (is_returning || current.has_joined()) && !old.clone().any(is_working) {
            SAME
        } else {
            Work::Rollout
        }
    }

    /// The deployment's own annotation is written last, so its templates are kept by then too.
    pub fn is_recorded(&self) -> bool {
        self.deployment.annotation(names::POLICIES).is_some()
            && self.live_sets().all(|it| it.set.is_guarded())
            && !format2::is_held_by_pause(self.deployment)
    }

    /// Whether its change is an automatic rollback.
    pub fn is_rolled_back(&self, record: &Record) -> bool {
        let turn = record.turn.as_ref().filter(|it| !it.is_restarted);
        let mark = turn.and_then(|it| Some(rollback::mark(it.gave_up.as_ref()?, &it.from)));
        mark.is_some_and(|mark| self.deployment.annotation(names::ROLLED_BACK) == Some(&mark))
    }

    /// The Machine that its rollout waits for: a new one that is not available, or else one that has not gone.
    pub fn blocker(&self) -> Option<Blocker> {
        let by_age = |it: &&Machine| (it.created, it.meta.key.clone());
        let new = self.current().into_iter().flat_map(Family::live);
        let unavailable = new.filter(|it| !it.is_available()).min_by_key(by_age);
        let deleting = || {
            self.machines()
                .filter(|it| it.meta.is_deleting)
                .min_by_key(by_age)
        };
        unavailable.or_else(deleting)?.blocker.as_deref().cloned()
    }

    pub fn with_history<T>(&self, ask: impl FnOnce(History) -> T) -> T {
        let revisions: Vec<_> = self.revisions.iter().filter_map(|it| it.read()).collect();
        ask(History {
            deployment: self.deployment.meta.key.clone(),
            uid: &self.deployment.meta.uid,
            present: self.deployment.template.clone(),
            revisions: &revisions.iter().collect::<Vec<_>>(),
        })
    }
}
