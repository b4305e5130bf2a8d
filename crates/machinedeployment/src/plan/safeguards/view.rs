//! What the safeguards are given of one deployment, and what they return.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;

use super::policy::{Binding, Rules};
use crate::{
    model::{Cluster, Machine, MachineDeployment, MachineSet},
    plan::{
        deployment::{SetWithMachines, progress::Blocker},
        writes::Edit,
    },
};

pub struct View<'a> {
    pub deployment: &'a MachineDeployment,
    pub cluster: Option<&'a Cluster>,
    /// Its own sets, oldest first.
    pub sets: Vec<SetWithMachines<'a>>,
    pub revisions: Vec<&'a ControllerRevision>,
    pub policies: Vec<Binding<'a>>,
    /// Its Cluster, its sets and its Machines can all be read.
    pub is_readable: bool,
    /// This process's deployment controller runs it, and so sees to its history, its rollback and its sets.
    pub is_run_here: bool,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Plan {
    pub deployment: MachineDeployment,
    /// Why all but its status changes.
    pub reason: String,
    pub notice: Option<Notice>,
    pub sets: Vec<Edit<MachineSet>>,
    pub record: Option<Edit<ControllerRevision>>,
    pub expired: Vec<ControllerRevision>,
    pub blocker: Option<Blocker>,
    /// When time alone may change the plan.
    pub changes_at: Option<Timestamp>,
}

/// Why the change to a deployment is worth an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Allowed,
    /// It was unpaused with a change that is not allowed.
    PauseRestored,
    RolledBack,
    MachineTooOld,
    Released,
}

impl<'a> View<'a> {
    pub(super) fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.sets.iter().flat_map(|(_, machines)| machines).copied()
    }

    /// The valid policies, with their names.
    pub(super) fn rules(&self) -> impl Iterator<Item = (&'a str, &'a Rules)> {
        self.policies
            .iter()
            .filter_map(|it| Some((it.name, it.rules.ok()?)))
    }
}

pub(super) fn earliest(first: Option<Timestamp>, second: Option<Timestamp>) -> Option<Timestamp> {
    first.into_iter().chain(second).min()
}
