//! What the planner of a Machine is given, and what it returns.

use std::time::Duration;

use jiff::Timestamp;

use super::node_lookup::NodeLookup;
use crate::{
    model::{Cluster, External, Machine, MachineDeployment, MachineSet},
    plan::{problem::Problem, scope::Scope, writes::MetadataEdit},
};

pub struct View<'a> {
    pub machine: &'a Machine,
    pub cluster: Option<&'a Cluster>,
    pub parents: Option<(&'a MachineSet, &'a MachineDeployment)>,
    /// None where the Machine names a Secret instead.
    pub bootstrap: Option<Result<&'a External, Problem>>,
    pub infrastructure: Result<&'a External, Problem>,
    pub node: &'a NodeLookup,
    /// Whether the installed release of Cluster API counts a kubelet of another version as not up to date.
    pub compares_kubelet: bool,
    pub scope: &'a Scope,
    pub now: Timestamp,
}

pub struct Plan {
    pub machine: Machine,
    /// Whether anything but the status may be touched: it is neither paused nor invalid.
    pub is_active: bool,
    /// Of its bootstrap config and its infrastructure machine.
    pub provider_edits: Vec<MetadataEdit>,
    /// Its set is being replaced.
    pub is_outdated: bool,
    pub requeue_after: Option<Duration>,
}
