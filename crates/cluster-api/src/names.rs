//! Labels, annotations and finalizers. Those of Cluster API are its contract.

pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
pub const TEMPLATE_HASH: &str = "machine-template-hash";
pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// The value of [`PAUSED`] that stops Cluster API's manager and means "mine" to Trimtab.
pub const PAUSED_FOR_MANAGER: &str = "trimtab";
/// What `rollout pause --full` puts in place of [`PAUSED_FOR_MANAGER`].
pub const PAUSED_FOR_BOTH: &str = "trimtab-paused";

pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
pub const DISABLE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
pub const SKIP_PREFLIGHT: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
pub const CLONED_FROM_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
pub const AUTOSCALER_MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
pub const AUTOSCALER_MAX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const DEPLOYMENT_FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";
pub const SET_FINALIZER: &str = "cluster.x-k8s.io/machineset";
pub const MACHINE_FINALIZER: &str = "machine.cluster.x-k8s.io";
pub const CLUSTER_FINALIZER: &str = "cluster.cluster.x-k8s.io";

/// On a deployment, by its user: how long a rollout may go without progress.
pub const PROGRESS_DEADLINE: &str = "trimtab.dev/progress-deadline";
/// On a deployment, by its user: "true" to undo a stalled rollout.
pub const AUTO_ROLLBACK: &str = "trimtab.dev/auto-rollback";
/// On a deployment: the fingerprints of the templates that it was rolled back from and to.
pub const ROLLED_BACK: &str = "trimtab.dev/rolled-back";
/// On the current set: which rollout it is in, how far that has got, and since when.
pub const PROGRESS: &str = "trimtab.dev/progress";
/// On a set: the `rollout.after` that it was made for.
pub const MADE_AFTER: &str = "trimtab.dev/rollout-after";
/// On a restored deployment or set: it makes and deletes nothing until its sets or Machines are back.
pub const AWAITS_RESTORE: &str = "trimtab.dev/awaits-restore";
/// On a set: the names of Machines that it is about to create.
pub const CREATING: &str = "trimtab.dev/creating";
/// On a set: the names of Machines that it is about to delete.
pub const DELETING: &str = "trimtab.dev/deleting";
/// The keys of the labels that an object has from its parent, so that they can be removed later.
pub const INHERITED_LABELS: &str = "trimtab.dev/inherited-labels";
/// The same for annotations.
pub const INHERITED_ANNOTATIONS: &str = "trimtab.dev/inherited-annotations";
/// Label on a ControllerRevision: its deployment's name.
pub const HISTORY_OF: &str = "trimtab.dev/machinedeployment";
/// On a ControllerRevision: a rollout to it has finished.
pub const COMPLETED: &str = "trimtab.dev/completed";

/// On a deployment, by its user: an integer. Lower ones take their turns first.
pub const ROLLOUT_ORDER: &str = "trimtab.dev/rollout-order";
/// On a guarded deployment, and from there on each new set: the names of its RolloutPolicies.
pub const POLICIES: &str = "trimtab.dev/rollout-policies";
/// On a deployment, by `rollout approve`: the change that may go ahead.
pub const APPROVED: &str = "trimtab.dev/approved-change";
/// On a deployment, by `rollout release`: the change that goes ahead unguarded.
pub const RELEASED: &str = "trimtab.dev/released-change";
/// On a deployment: none of its Machines has had a Node yet.
pub const FIRST_MACHINES: &str = "trimtab.dev/first-machines";
/// On each set of a guarded deployment: its policies, its approval and its turn, as JSON.
pub const RECORD: &str = "trimtab.dev/rollout-record";
/// On a guarded set: the one step that may make another set the current one.
pub const ADMITS: &str = "trimtab.dev/rollout-admits";
/// On a guarded set: what its deployment waits for. A refusal repeats it.
pub const WAITS_FOR: &str = "trimtab.dev/rollout-waits-for";
/// Label on an old set in mid-rollout: its healthy Machines may not be deleted.
pub const HELD: &str = "trimtab.dev/rollout-held";
/// On a Cluster, by its user: the version that is written to its topology at its turn.
pub const TARGET_VERSION: &str = "trimtab.dev/target-version";
/// On a Cluster: the field manager whose edit of the version has become the target.
pub const TARGET_VERSION_BY: &str = "trimtab.dev/target-version-by";
/// On a Cluster, for a moment: the target whose turn has come.
pub const ALLOWED_VERSION: &str = "trimtab.dev/allowed-version";
/// Label on a Cluster that has a record.
pub const GUARDED: &str = "trimtab.dev/rollout-guarded";
/// On a guarded Cluster: which rollout of its control plane may go on.
pub const CONTROL_PLANE_ADMITS: &str = "trimtab.dev/control-plane-admits";
/// On a control plane: changes to have its provider try an allowed step again.
pub const RETRY: &str = "trimtab.dev/rollout-retry";
/// On a Cluster: its own `upgrade-concurrency`, and then the value that Trimtab has raised that to.
pub const RAISED_CONCURRENCY: &str = "trimtab.dev/raised-concurrency";
/// Label on a set or a Cluster: its Machines are repaired only when that is allowed.
pub const REPAIR_BRAKE: &str = "trimtab.dev/repair-brake";
/// On a set or a Cluster: the names of the Machines whose repair has yet to end.
pub const REPAIRS: &str = "trimtab.dev/repairs";
/// On a Machine: it may be deleted for its repair.
pub const REPAIR_ALLOWED: &str = "trimtab.dev/repair-allowed";
/// Label on a Cluster, or on a deployment's sets: that may not be deleted.
pub const PROTECTED: &str = "trimtab.dev/protected";
/// On a protected object, by its user: "true" to let it be deleted.
pub const ALLOW_DELETION: &str = "trimtab.dev/allow-deletion";
/// Finalizer on a provider's template that a guarded set makes its Machines from.
pub const TEMPLATE_FINALIZER: &str = "trimtab.dev/template-in-use";

/// Label on a Machine that is part of the control plane.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
/// Label on what a `ClusterClass` topology has made.
pub const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";
/// Label on a topology's deployment: its name in the Cluster.
pub const TOPOLOGY_POOL: &str = "topology.cluster.x-k8s.io/deployment-name";
pub const UPGRADE_CONCURRENCY: &str = "topology.cluster.x-k8s.io/upgrade-concurrency";
pub const DEFER_UPGRADE: &str = "topology.cluster.x-k8s.io/defer-upgrade";
pub const HOLD_UPGRADE_SEQUENCE: &str = "topology.cluster.x-k8s.io/hold-upgrade-sequence";
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
pub const RESOURCE_SET_FINALIZER: &str = "addons.cluster.x-k8s.io";
