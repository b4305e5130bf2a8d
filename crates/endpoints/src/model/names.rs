//! Labels and annotations that mean something here.

/// Label: the Service that a slice belongs to.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Label: who keeps a slice.
pub const SLICE_MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
/// Label: who keeps an Endpoints.
pub const ENDPOINTS_MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
/// Upstream's value of [`ENDPOINTS_MANAGED_BY`].
pub const ENDPOINT_CONTROLLER: &str = "endpoint-controller";
/// The value of either managed-by label for an annotated Service.
pub const TRIMTAB: &str = "endpoints.trimtab.dev";
/// Label: the Service has no cluster IP.
pub const HEADLESS: &str = "service.kubernetes.io/headless";
/// Label: an Endpoints is not to be mirrored.
pub const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
/// Label: the Service's selector annotation was removed on purpose, so Trimtab deletes what it wrote.
pub const FORGET_SELECTOR: &str = "trimtab.dev/forget-selector";
/// Label: the Service's deleted policy is no longer in force, and `spec.selector` may come back.
pub const FORGET_POLICY: &str = "trimtab.dev/forget-policy";
/// Labels: the revision of a Deployment's Pod, and that of a Pod of another workload.
pub const REVISIONS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];
/// Label: a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Annotation: when the change happened that caused a write.
pub const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";
/// Annotation: an Endpoints was cut to 1000 addresses.
pub const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// Annotation: an Endpoints is an old-style leader lock.
pub const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
/// Annotations: an Endpoints is Patroni's leader lock. The second stays while there is no leader.
pub const PATRONI_LOCK: [&str; 2] = ["leader", "acquireTime"];
/// Annotation: kubectl's record of the last apply.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Annotation: `Auto` asks for topology hints.
pub const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";
/// Annotation: the older name of [`TOPOLOGY_MODE`], which wins where both are set.
pub const TOPOLOGY_AWARE_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
/// Annotation: the Pods of a Service that has no `spec.selector`.
pub const SELECTOR: &str = "trimtab.dev/selector";
/// Annotation: the selector from which Trimtab made this slice or Endpoints.
pub const LAST_SELECTOR: &str = "trimtab.dev/last-selector";
/// Annotation: the backend of an EndpointPolicy from which Trimtab made this slice or Endpoints.
pub const BACKEND: &str = "trimtab.dev/backend";
/// Annotation: `adopt` asks for Trimtab's slices beside upstream's, before it removes the selector.
pub const ADOPTING: &str = "trimtab.dev/adopting";
/// Annotation: the spec of the EndpointPolicy from which Trimtab made this slice or Endpoints.
pub const LAST_POLICY: &str = "trimtab.dev/last-policy";
/// Annotation or label: no policy chooses this Pod while another can serve.
pub const DRAIN: &str = "trimtab.dev/drain";
/// Annotation: Trimtab may replace an Endpoints of this Service that somebody else wrote.
pub const TAKE_OVER: &str = "trimtab.dev/take-over";

/// A Service's condition: an EndpointPolicy is in force. The admission policy that keeps `spec.selector` out reads it.
pub const FOLLOWS_POLICY: &str = "trimtab.dev/FollowsPolicy";
