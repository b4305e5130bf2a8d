//! What a Cluster's planner returns.

use super::teardown::Teardown;
use crate::{model::Cluster, plan::writes::MetadataEdit};

pub struct Plan {
    pub cluster: Cluster,
    /// The infrastructure cluster and the control plane. Their providers wait for the Cluster as an owner.
    pub owned: Vec<MetadataEdit>,
    /// What the kubeconfig Secret needs, where no control plane provider keeps it.
    pub kubeconfig: Option<KubeconfigStep>,
    /// The next step, once the Cluster is being deleted.
    pub teardown: Option<Teardown>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeconfigStep {
    Create,
    Renew,
}
