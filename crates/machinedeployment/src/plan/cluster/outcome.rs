//! What a Cluster's planner returns.

use super::teardown::Teardown;
use crate::{model::Cluster, plan::writes::MetadataEdit};

pub struct Plan {
    pub cluster: Cluster,
    /// The infrastructure cluster and the control plane. Their providers wait for the Cluster as an owner.
    pub owned: Vec<MetadataEdit>,
    /// No control plane provider will make the kubeconfig Secret, and it is missing.
    pub needs_kubeconfig: bool,
    /// The next step, once the Cluster is being deleted.
    pub teardown: Option<Teardown>,
}
