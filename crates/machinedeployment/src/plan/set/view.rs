//! What the planner of a MachineSet is given, and what it returns.

use std::time::Duration;

use jiff::Timestamp;

use super::preflight;
use crate::{
    model::{
        Cluster, External, Machine, MachineDeployment, MachineSet,
        conditions::{ConditionType, Editor, Reason},
        owners,
    },
    plan::{problem::Problem, scope::Scope, summary, writes::Edit},
};

pub struct View<'a> {
    pub set: &'a MachineSet,
    pub deployment: Option<&'a MachineDeployment>,
    pub cluster: Option<&'a Cluster>,
    /// Its own Machines, and those of the namespace that have no controller.
    pub machines: Vec<&'a Machine>,
    pub orphans: Vec<&'a Machine>,
    /// Whether its templates exist, and the kinds of their clones.
    pub templates: Result<(), Problem>,
    pub bootstrap_template: Option<&'a External>,
    pub control_plane: Option<Result<&'a External, Problem>>,
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    pub scope: &'a Scope,
    pub now: Timestamp,
}

pub struct Plan {
    /// The set as it should be, its reservations included. Nothing else happens unless this is written.
    pub set: MachineSet,
    pub edits: Vec<Edit<Machine>>,
    pub create: Vec<Machine>,
    pub delete: Vec<(Machine, &'static str)>,
    /// Whether clones that no Machine and no reservation names may be cleared away.
    pub may_tidy: bool,
    pub requeue_after: Option<Duration>,
}

impl View<'_> {
    /// What stands in the way of new Machines.
    pub(super) fn check_creation(&self) -> Result<(), Problem> {
        if self.cluster.is_some_and(owners::is_deleting) {
            return Err(Problem::new(
                Reason::ClusterDeleting,
                "the Cluster is being deleted",
            ));
        }
        self.templates.clone()?;
        match &self.control_plane {
            Some(found) => preflight::check(
                self.set,
                self.bootstrap_template,
                &found.clone()?.control_plane,
            ),
            None => Ok(()),
        }
    }
}

impl Plan {
    /// Adds to the status that the API server has refused one of the plan's writes.
    pub fn report_refusal(&mut self, stored: &MachineSet, message: String, now: Timestamp) {
        // The plan has removed `Stalled`. Where the stored set has it, setting it again is no transition.
        let before = stored
            .status
            .iter()
            .flat_map(|status| &status.conditions)
            .filter(|it| it.type_ == ConditionType::Stalled.as_str());
        let conditions = &mut self.set.status.get_or_insert_default().conditions;
        conditions.retain(|condition| condition.type_ != ConditionType::Stalled.as_str());
        conditions.extend(before.cloned());
        let mut editor = Editor::new(conditions, stored.metadata.generation, now);
        summary::report_problem(
            &mut editor,
            Some(&Problem::new(Reason::WriteRefused, message)),
        );
    }
}
