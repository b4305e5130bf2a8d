//! The brake on repair: which unhealthy Machines may be replaced now.
//!
//! A repair is first listed on the Machine's owner, and then allowed on the Machine. The list outlasts the Machine, so
//! that its repair counts until the new one has a Node.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use trimtab_cluster_api::{conditions::Reason, names, problem::Problem};
use trimtab_common::Key;

use super::subject::earliest;
use crate::model::{Machine, Meta, Patch, policy::RepairSpec};

/// One fault reaches its Machines one by one. No repair begins before the others can have shown.
const GATHERING: Duration = Duration::from_secs(5);

/// The Machines of one set, or of one control plane.
pub struct Group<'a> {
    /// The object that lists their repairs: the set, or the Cluster.
    pub owner: &'a Meta,
    pub listed: Option<&'a str>,
    pub machines: Vec<&'a Machine>,
    pub replicas: usize,
    /// By the name of their policy.
    pub brakes: Vec<(&'a str, RepairSpec)>,
    pub cluster: Health,
    pub is_paused: bool,
}

/// How a whole cluster stands.
#[derive(Clone, Default)]
pub struct Health {
    pub key: Key,
    pub machines: usize,
    pub unhealthy: usize,
}

impl Health {
    /// A Node that is down counts at once, though health checks give up on them at different times.
    pub fn of<'a>(key: Key, machines: impl Iterator<Item = &'a Machine>) -> Self {
        let mut health = Self {
            key,
            ..Self::default()
        };
        for machine in machines {
            health.machines += 1;
            let is_sick = machine.sickness.is_some();
            health.unhealthy +=
                usize::from(is_sick || machine.is_node_down && !machine.meta.is_deleting);
        }
        health
    }
}

#[derive(Default)]
pub struct Plan {
    /// One for each group, in their order.
    pub owners: Vec<Option<Patch>>,
    pub machines: Vec<Patch>,
    /// By the name of a policy.
    pub summaries: BTreeMap<String, Summary>,
    pub changes_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub repairing: usize,
    pub held: usize,
    /// What holds the first of those.
    pub cause: Option<Problem>,
}

impl<'a> Group<'a> {
    fn names(&self) -> impl Iterator<Item = &'a str> {
        self.listed.unwrap_or_default().split_terminator(',')
    }

    fn lists(&self, machine: &Machine) -> bool {
        self.names().any(|it| machine.meta.key.name == it)
    }

    fn has_excess(&self) -> bool {
        self.machines
            .iter()
            .filter(|it| !it.meta.is_deleting)
            .count()
            > self.replicas
    }

    /// Whether its owner would delete it. Any other Machine would take a place, and never give it back.
    fn wants_repair(&self, machine: &Machine) -> bool {
        let Some(sickness) = machine
            .sickness
            .as_ref()
            .filter(|it| it.is_due_for_replacement)
        else {
            return false;
        };
        // A control plane repairs one Machine at a time, and picks that itself.
        let is_tried = |it: &&Machine| it.sickness.as_ref().is_some_and(|it| it.is_tried);
        let is_passed_over = machine.control_plane.is_some()
            && !sickness.is_tried
            && self.machines.iter().any(is_tried);
        // An old set does not repair, but gives up its unhealthy Machines first.
        let is_put_off = sickness.is_put_off && !self.has_excess();
        !(self.is_paused
            || machine.meta.is_deleting
            || machine.is_marked
            || is_passed_over
            || is_put_off)
    }

    /// The Machines that have gone, and whose replacements have no Node yet. One that fails is a repair of its own.
    fn replacing(&self) -> Vec<&'a str> {
        let counts = |it: &&&Machine| {
            it.is_repair_allowed || !it.meta.is_deleting && (it.has_node || it.sickness.is_some())
        };
        let lacking = self
            .replicas
            .saturating_sub(self.machines.iter().filter(counts).count());
        let has_gone = |name: &&str| self.machines.iter().all(|it| it.meta.key.name != *name);
        self.names().filter(has_gone).take(lacking).collect()
    }

    fn outage(&self, machine: &Machine) -> Option<(&'a str, Problem)> {
        // As when a bad image has been corrected. Nothing runs on it, and nothing replaces it.
        if !machine.has_node && self.has_excess() {
            return None;
        }
        let Health {
            key,
            machines,
            unhealthy,
        } = &self.cluster;
        self.brakes.iter().find_map(|(policy, brake)| {
            let percent = usize::try_from(brake.stop_above_percent?).unwrap_or(0);
            let message = format!(
                "more than {percent}% of the Machines of Cluster {key} are unhealthy, so the fault may not be theirs"
            );
            (*unhealthy > 1 && unhealthy * 100 > percent * machines)
                .then_some((*policy, Problem::new(Reason::TooManyUnhealthy, message)))
        })
    }

    fn lack_of_room(&self, summaries: &BTreeMap<String, Summary>) -> Option<(&'a str, Problem)> {
        self.brakes.iter().find_map(|(policy, brake)| {
            let most = usize::try_from(brake.max_concurrent?).unwrap_or(0);
            let message = format!("repair.maxConcurrent is {most}, and so many are under repair");
            (summaries.get(*policy).map_or(0, |it| it.repairing) >= most)
                .then_some((*policy, Problem::new(Reason::TooManyRepairs, message)))
        })
    }
}

impl Plan {
    fn count(&mut self, group: &Group, repairs: usize) {
        for (policy, _) in &group.brakes {
            let summary = self.summaries.entry((*policy).into()).or_default();
            summary.repairing += repairs;
        }
    }

    fn set_allowed(&mut self, machine: &Machine, is_allowed: bool) {
        let mut patch = Patch::new(&machine.meta);
        let value = |is_set: bool| is_set.then_some("true");
        patch.annotate(names::REPAIR_ALLOWED, value(!is_allowed), value(is_allowed));
        patch.because(if is_allowed {
            "the brake on repair has room for it"
        } else {
            "it is not to be repaired now"
        });
        self.machines.push(patch);
    }
}

/// `groups` must include each that has an unhealthy Machine or a repair.
pub fn plan(groups: &[Group], now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let mut lists: Vec<Vec<&str>> = Vec::new();
    let mut waiting = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        if group.brakes.is_empty() {
            let marked = group
                .machines
                .iter()
                .filter(|it| it.is_repair_allowed && !it.meta.is_deleting);
            marked.for_each(|it| plan.set_allowed(it, false));
            lists.push(Vec::new());
            continue;
        }
        let mut list = group.replacing();
        for &machine in &group.machines {
            if machine.is_repair_allowed {
                // It counts until the mark has gone.
                list.push(&machine.meta.key.name);
                let is_due = group.wants_repair(machine) && group.outage(machine).is_none();
                if !is_due && !machine.meta.is_deleting {
                    plan.set_allowed(machine, false);
                }
            } else if let Some(sickness) = &machine.sickness
                && group.wants_repair(machine)
            {
                waiting.push((position, machine, sickness.since));
            }
        }
        plan.count(group, list.len());
        lists.push(list);
    }
    // Those that are listed come first, since the write that allows one may be on its way.
    waiting.sort_by_key(|(position, machine, since)| {
        (!groups[*position].lists(machine), *since, &machine.meta.key)
    });
    for (position, machine, since) in waiting {
        let group = &groups[position];
        let gathered = since.checked_add(GATHERING).ok().filter(|it| *it > now);
        if let Some((policy, why)) = group
            .outage(machine)
            .or_else(|| group.lack_of_room(&plan.summaries))
        {
            let summary = plan.summaries.entry(policy.into()).or_default();
            summary.held += 1;
            summary.cause.get_or_insert(why);
        } else if gathered.is_some() {
            plan.changes_at = earliest(plan.changes_at, gathered);
        } else {
            plan.count(group, 1);
            lists[position].push(&machine.meta.key.name);
            if group.lists(machine) {
                plan.set_allowed(machine, true);
            }
        }
    }
    plan.owners = groups.iter().zip(lists).map(relist).collect();
    plan
}

fn relist((group, mut list): (&Group, Vec<&str>)) -> Option<Patch> {
    list.sort_unstable();
    let wanted = Some(list.join(",")).filter(|it| !it.is_empty());
    let mut patch = Patch::new(group.owner);
    patch.annotate(names::REPAIRS, group.listed, wanted.as_deref());
    patch.unless_empty()
}
