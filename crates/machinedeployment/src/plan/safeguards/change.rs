//! What lifting a deployment's pause would set off.

use jiff::Timestamp;

use super::view::View;
use crate::{
    model::{Machine, MachineDeployment, gate::Gate, names, owners},
    plan::{deployment::SetWithMachines, template},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Nothing,
    /// It replaces no working Machine, for this reason, and so passes no gate.
    Harmless(&'static str),
    Rollout,
}

/// Names what a deployment asks of its Machines: the template's fingerprint, and a `rollout.after` that has passed.
pub fn id(deployment: &MachineDeployment, now: Timestamp) -> String {
    let fingerprint = template::fingerprint(&deployment.spec.group.template.spec);
    match template::due_rollout(deployment, now) {
        Some(after) => format!("{fingerprint}-{}", after.as_second()),
        None => fingerprint,
    }
}

pub(super) fn fingerprint_in(id: &str) -> &str {
    id.split('-').next().unwrap_or_default()
}

/// Whether a guarded deployment is unpaused, although the safeguards have not allowed its present change.
pub fn is_unchecked(deployment: &MachineDeployment, now: Timestamp) -> bool {
    deployment.is_guarded()
        && deployment.spec.paused != Some(true)
        && deployment.gate() != Some(Gate::Open(id(deployment, now)))
}

/// A deployment's sets, as its template divides them.
pub(super) struct Division<'v, 'a> {
    view: &'v View<'a>,
    pub current: Option<usize>,
    /// Those that are still there, or still have Machines.
    pub old: Vec<&'v SetWithMachines<'a>>,
}

impl<'v, 'a> Division<'v, 'a> {
    pub fn of(view: &'v View<'a>) -> Self {
        let current = template::current(
            view.sets.iter().map(|(set, _)| *set),
            view.deployment,
            view.now,
        );
        let old = view
            .sets
            .iter()
            .enumerate()
            .filter(|(position, (set, machines))| {
                Some(*position) != current && !(owners::is_deleting(*set) && machines.is_empty())
            });
        Self {
            view,
            current,
            old: old.map(|(_, family)| family).collect(),
        }
    }

    pub fn old_machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.old.iter().flat_map(|(_, machines)| machines).copied()
    }

    pub fn new_machines(&self) -> &[&'a Machine] {
        self.current.map_or(&[], |it| &self.view.sets[it].1)
    }

    fn is_fully_available(&self) -> bool {
        let machines = self.new_machines();
        machines.len() == self.view.deployment.spec.group.wanted()
            && machines.iter().all(|it| it.is_available())
    }

    /// Even an empty old set must have gone: a return to its template would stop the healing of the others.
    pub fn is_finished(&self) -> bool {
        self.current.is_some() && self.old.is_empty() && self.is_fully_available()
    }

    /// Whether none of the deployment's Machines has ever had a Node. That can be told only of one that is seen for
    /// the first time, so it is recorded.
    pub fn has_first_machines(&self, is_frozen: bool) -> bool {
        let deployment = self.view.deployment;
        let was_new = deployment.annotation(names::FIRST_MACHINES).is_some()
            || !deployment.is_guarded() && !is_frozen;
        was_new
            && (self.view.sets.is_empty() || deployment.spec.group.wanted() > 0)
            && self.view.machines().all(|it| it.node_name().is_none())
    }

    /// `is_returning`: the deployment has gone back to the template that it had before its turn.
    pub fn work(&self, has_first_machines: bool, is_returning: bool) -> Work {
        const FIRST: Work = Work::Harmless("it makes its first Machines");
        const SAME: Work = Work::Harmless("every working Machine has its template already");
        let Some(current) = self.current else {
            return if has_first_machines || self.old.is_empty() {
                FIRST
            } else {
                Work::Rollout
            };
        };
        if self.old.is_empty() {
            return Work::Nothing;
        }
        if self.old_machines().next().is_some() {
            let has_node = |machine: &Machine| machine.node_name().is_some();
            let is_in_use = is_returning || self.new_machines().iter().copied().any(has_node);
            return if has_first_machines {
                FIRST
            } else if is_in_use && !self.old_machines().any(has_node) {
                SAME
            } else {
                Work::Rollout
            };
        }
        // Old sets are emptied and deleted only while the deployment is not paused.
        let can_tidy = self.old.iter().any(|(set, _)| set.spec.wanted() > 0)
            || self.view.sets[current].0.spec.wanted() != self.view.deployment.spec.group.wanted()
            || self.is_fully_available();
        if can_tidy { SAME } else { Work::Nothing }
    }

    /// The fingerprint of the template that most of the outdated Machines have.
    pub fn origin(&self) -> String {
        self.old
            .iter()
            .max_by_key(|(_, machines)| machines.len())
            .map(|(set, _)| template::fingerprint(&set.spec.template.spec))
            .unwrap_or_default()
    }
}
