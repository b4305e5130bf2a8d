//! What the planner of a MachineHealthCheck is given, and what it returns.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    model::{Cluster, Machine, MachineHealthCheck, Node},
    plan::{connection::Connection, scope::Scope},
};

pub struct Target<'a> {
    pub machine: &'a Machine,
    /// The Node that its `nodeRef` names.
    pub node: Option<&'a Node>,
}

pub struct View<'a> {
    pub check: &'a MachineHealthCheck,
    pub cluster: &'a Cluster,
    /// All of the Cluster's Machines, by name.
    pub machines: Vec<Target<'a>>,
    /// All of the Cluster's checks.
    pub checks: Vec<&'a MachineHealthCheck>,
    pub connection: &'a Connection,
    pub scope: &'a Scope,
    pub now: Timestamp,
}

/// What becomes of a Machine's request to an external remediation provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Create,
    Delete,
}

/// A Machine as it is and as it should be.
pub struct MachineUpdate {
    pub old: Machine,
    pub new: Machine,
    pub request: Option<Request>,
}

#[derive(Default)]
pub struct Plan {
    pub check: MachineHealthCheck,
    pub updates: Vec<MachineUpdate>,
    /// Why remediation has just stopped, for an Event.
    pub restricted: Option<String>,
    pub requeue_after: Option<Duration>,
}
