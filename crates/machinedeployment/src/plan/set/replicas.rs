//! Which Machines a set creates and deletes.
//!
//! It says so first, in a conditional write to itself, and only then acts. Whoever comes after a crash, or
//! from a stale view, finds the same names there, and so does the same and no more.

use kube::ResourceExt;

use crate::model::{Machine, MachineSet, names, owners};

/// The Machines that a set is about to create and to delete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reserved<Name> {
    pub creating: Vec<Name>,
    pub deleting: Vec<Name>,
}

/// A Machine of the set.
#[derive(Clone, Debug)]
pub struct Member<Name> {
    pub name: Name,
    pub deleting: bool,
}

/// The most that is reserved at once, which keeps the annotations small.
const BATCH: usize = 100;

impl<Name: Clone + PartialEq> Reserved<Name> {
    /// What is left to do, given the `members` that there are.
    pub fn outstanding(&self, members: &[Member<Name>]) -> Self {
        let member = |name: &Name| members.iter().find(|member| member.name == *name);
        Self {
            creating: self
                .creating
                .iter()
                .filter(|name| member(name).is_none())
                .cloned()
                .collect(),
            deleting: self
                .deleting
                .iter()
                .filter(|name| member(name).is_some_and(|it| !it.deleting))
                .cloned()
                .collect(),
        }
    }

    /// What to reserve next. `members` are in deletion order; `new_name` gives none while creation is held up.
    pub fn next(
        &self,
        wanted: usize,
        members: &[Member<Name>],
        new_name: impl FnMut() -> Option<Name>,
    ) -> Self {
        let mut next = self.outstanding(members);
        let active_machines: Vec<_> = members
            .iter()
            .filter(|member| !member.deleting && !next.deleting.contains(&member.name))
            .collect();
        next.creating
            .truncate(wanted.saturating_sub(active_machines.len()));
        let surplus = active_machines
            .len()
            .saturating_sub(wanted)
            .min(BATCH.saturating_sub(next.deleting.len()));
        next.deleting.extend(
            active_machines[..surplus]
                .iter()
                .map(|member| member.name.clone()),
        );
        // A Machine that is being deleted holds its place until it has gone.
        let missing = wanted
            .saturating_sub(members.len())
            .min(BATCH)
            .saturating_sub(next.creating.len());
        next.creating
            .extend(std::iter::from_fn(new_name).take(missing));
        next
    }
}

pub fn members(ordered: &[&Machine]) -> Vec<Member<String>> {
    ordered
        .iter()
        .map(|&machine| Member {
            name: machine.name_any(),
            deleting: owners::is_deleting(machine),
        })
        .collect()
}

pub fn reserved(set: &MachineSet) -> Reserved<String> {
    Reserved {
        creating: set.names(names::CREATING),
        deleting: set.names(names::DELETING),
    }
}
