//! The kinds that have a queue.

/// A kind that has a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    Set,
    Machine,
    Cluster,
    HealthCheck,
    ResourceSet,
    /// Its keys are those of Clusters, whether or not they have a binding yet.
    Binding,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Deployment,
        Self::Set,
        Self::Machine,
        Self::Cluster,
        Self::HealthCheck,
        Self::ResourceSet,
        Self::Binding,
    ];

    pub(super) fn queue_name(self) -> &'static str {
        match self {
            Self::Deployment => "machinedeployment",
            Self::Set => "machineset",
            Self::Machine => "machine",
            Self::Cluster => "cluster",
            Self::HealthCheck => "machinehealthcheck",
            Self::ResourceSet => "clusterresourceset",
            Self::Binding => "clusterresourcesetbinding",
        }
    }
}
