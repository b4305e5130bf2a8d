//! What the planner of a MachineDeployment is given, and what it returns.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use trimtab_cluster_api::progress::Blocker;

use crate::{
    model::{Cluster, Machine, MachineDeployment, MachineSet, MachineSpec},
    plan::{bounds::Bounds, problem::Problem, scope::Scope, writes::Edit},
};

/// A set and its Machines.
pub type SetWithMachines<'a> = (&'a MachineSet, Vec<&'a Machine>);

pub struct View<'a> {
    pub deployment: &'a MachineDeployment,
    pub cluster: Option<&'a Cluster>,
    /// Its own sets, oldest first.
    pub sets: Vec<SetWithMachines<'a>>,
    /// The namespace's sets that have no controller.
    pub orphans: Vec<&'a MachineSet>,
    pub revisions: Vec<&'a ControllerRevision>,
    /// Whether both templates that a spec refers to exist.
    pub find_templates: &'a dyn Fn(&MachineSpec) -> Result<(), Problem>,
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    pub scope: &'a Scope,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Plan {
    pub deployment: MachineDeployment,
    /// In order.
    pub sets: Vec<Edit<MachineSet>>,
    pub delete: Vec<(MachineSet, &'static str)>,
    pub record: Option<Edit<ControllerRevision>>,
    pub expired: Vec<ControllerRevision>,
    pub blocker: Option<Blocker>,
    /// What was rolled back, for an Event.
    pub rolled_back: Option<String>,
    pub requeue_after: Option<Duration>,
    pub(super) bounds: Option<Bounds>,
    pub(super) is_rolling_out: bool,
    /// The safeguards forbid the first step towards its template.
    pub(super) is_refused: bool,
}
