//! What a Cluster's planner is given.

use jiff::Timestamp;

use crate::{
    model::{Cluster, External, Machine, MachineDeployment, MachineSet, Reference},
    plan::{connection::Connection, problem::Problem, scope::Scope},
};

/// A provider's object that the Cluster refers to, or why it is not at hand.
pub struct ProviderRef<'a> {
    pub reference: &'a Reference,
    pub found: Result<&'a External, Problem>,
}

impl<'a> ProviderRef<'a> {
    pub(super) fn object(&self) -> Option<&'a External> {
        self.found.as_ref().ok().copied()
    }
}

pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub infrastructure: Option<ProviderRef<'a>>,
    pub control_plane: Option<ProviderRef<'a>>,
    pub deployments: Vec<&'a MachineDeployment>,
    pub sets: Vec<&'a MachineSet>,
    pub control_plane_machines: Vec<&'a Machine>,
    pub workers: Vec<&'a Machine>,
    pub connection: &'a Connection,
    /// When its kubeconfig is due for renewal; none if a user or a provider has supplied it.
    pub renew_kubeconfig_at: Option<Timestamp>,
    /// Why the Cluster and all of its objects are left alone.
    pub obstacle: Option<Problem>,
    pub scope: &'a Scope,
    pub now: Timestamp,
}
