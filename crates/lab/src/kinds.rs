//! The kinds that the lab handles.
#![expect(missing_docs, reason = "each constant is the kind of its name")]

/// Enough of a kind to find its URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            name,
            plural,
        }
    }

    /// The URL of the kind's objects in `namespace`; of all of them if it is empty.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.api_version == "v1" {
            "api"
        } else {
            "apis"
        };
        let scope = if namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");
pub const NODE: Kind = Kind::new("v1", "Node", "nodes");
pub const POD: Kind = Kind::new("v1", "Pod", "pods");
pub const SERVICE: Kind = Kind::new("v1", "Service", "services");
pub const ENDPOINTS: Kind = Kind::new("v1", "Endpoints", "endpoints");
pub const EVENT: Kind = Kind::new("v1", "Event", "events");
pub const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");
pub const SLICE: Kind = Kind::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");
pub const SERVICE_CIDR: Kind = Kind::new("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
pub const IP_ADDRESS: Kind = Kind::new("networking.k8s.io/v1", "IPAddress", "ipaddresses");
pub const CRD: Kind = Kind::new(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
);
pub const ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const CLUSTER_ROLE: Kind = Kind::new(
    "rbac.authorization.k8s.io/v1",
    "ClusterRole",
    "clusterroles",
);
pub const CLUSTER_ROLE_BINDING: Kind = Kind::new(
    "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding",
    "clusterrolebindings",
);
pub const POOL: Kind = Kind::new(
    "trimtab.dev/v1alpha1",
    "ServiceCIDRPool",
    "servicecidrpools",
);
pub const ENDPOINT_POLICY: Kind =
    Kind::new("trimtab.dev/v1alpha1", "EndpointPolicy", "endpointpolicies");
pub const REVISION: Kind = Kind::new("apps/v1", "ControllerRevision", "controllerrevisions");
pub const ROLLOUT_POLICY: Kind =
    Kind::new("trimtab.dev/v1alpha1", "RolloutPolicy", "rolloutpolicies");
pub const DEPLOYMENT: Kind = Kind::new(
    "cluster.x-k8s.io/v1beta2",
    "MachineDeployment",
    "machinedeployments",
);
pub const SET: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachineSet", "machinesets");
pub const MACHINE: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Machine", "machines");
pub const CLUSTER: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Cluster", "clusters");
pub const HEALTH_CHECK: Kind = Kind::new(
    "cluster.x-k8s.io/v1beta2",
    "MachineHealthCheck",
    "machinehealthchecks",
);
pub const CLUSTER_CLASS: Kind =
    Kind::new("cluster.x-k8s.io/v1beta2", "ClusterClass", "clusterclasses");
pub const MACHINE_POOL: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachinePool", "machinepools");
pub const RESOURCE_SET: Kind = Kind::new(
    "addons.cluster.x-k8s.io/v1beta2",
    "ClusterResourceSet",
    "clusterresourcesets",
);
pub const BINDING: Kind = Kind::new(
    "addons.cluster.x-k8s.io/v1beta2",
    "ClusterResourceSetBinding",
    "clusterresourcesetbindings",
);
pub const EXTENSION: Kind = Kind::new(
    "runtime.cluster.x-k8s.io/v1beta2",
    "ExtensionConfig",
    "extensionconfigs",
);
