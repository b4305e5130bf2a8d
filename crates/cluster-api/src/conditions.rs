//! The types and the reasons of the conditions that Trimtab reads and sets, and an editor that takes only those.

use strum::{Display, IntoStaticStr};
use trimtab_common::conditions as untyped;
pub use trimtab_common::conditions::{Condition, stored_time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub enum ConditionType {
    Available,
    BootstrapConfigReady,
    ControlPlaneAvailable,
    ControlPlaneInitialized,
    ControlPlaneMachinesReady,
    ControlPlaneMachinesUpToDate,
    Deleting,
    ExternallyRemediated,
    HealingBlocked,
    HealthCheckSucceeded,
    InfrastructureReady,
    MachinesReady,
    MachinesUpToDate,
    NodeHealthy,
    NodeReady,
    OwnerRemediated,
    Paused,
    Ready,
    Remediating,
    RemediationAllowed,
    RemoteConnectionProbe,
    RepairHeld,
    ResourcesApplied,
    RollingOut,
    RolloutHeld,
    RolloutPaused,
    ScalingDown,
    ScalingUp,
    Stalled,
    TopologyReconciled,
    Uncovered,
    UpToDate,
    Updating,
    WorkerMachinesReady,
    WorkerMachinesUpToDate,
    WorkersAvailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Reason {
    /// Cluster API names most reasons after a type: `Ready`, `NotReady` and `ReadyUnknown`.
    #[strum(to_string = "{0}")]
    Holds(ConditionType),
    #[strum(to_string = "Not{0}")]
    Not(ConditionType),
    #[strum(to_string = "{0}Unknown")]
    Unknown(ConditionType),
    AdmissionPolicyMissing,
    AdmissionPolicyNotInForce,
    Allowed,
    Applied,
    Autoscaled,
    AwaitingApproval,
    AwaitingCluster,
    AwaitingRestore,
    AwaitingVersion,
    CannotBeRemediated,
    CheckFailed,
    ClusterClassTopology,
    ClusterDeleting,
    ClusterNotFound,
    ClusterPaused,
    ClusterUpgrading,
    Connecting,
    ConnectionDown,
    ConversionUnserved,
    DataSecretProvided,
    DeletingNode,
    DeletionCompleted,
    DoesNotExist,
    DrainingNode,
    EarlierRolloutFailed,
    Frozen,
    Guarding,
    HasRemediateAnnotation,
    Initialized,
    InternalError,
    InvalidAnnotation,
    InvalidPolicy,
    InvalidSpec,
    InvalidTarget,
    KubeconfigUnusable,
    MachinePool,
    MachineSetStalled,
    NoChange,
    NoPrometheus,
    NoReplicas,
    NoWorkers,
    NodeAmbiguous,
    NodeDeleted,
    NodeDoesNotExist,
    NodeNotHealthy,
    NodeNotReady,
    NodeStartupTimeout,
    NotApplied,
    NotHandedOver,
    NotHoldable,
    NotInitialized,
    NothingSelected,
    ObjectDeleted,
    OlderContract,
    OutsideWindow,
    PausedBySomebodyElse,
    PolicyMissing,
    PreflightCheckFailed,
    ProbeFailed,
    ProbeSucceeded,
    ProgressDeadlineExceeded,
    ProviderNotFound,
    Queued,
    ReconcileFailed,
    ReferenceTaken,
    RemediationDeferred,
    RemediationFailed,
    ResourceNotFound,
    ResourceUnreadable,
    RuntimeExtension,
    Soaking,
    SpecPaused,
    TakingCharge,
    TemplateNotFound,
    TooManyRepairs,
    TooManyUnhealthy,
    TopologyOwned,
    UnhealthyMachine,
    UnhealthyNode,
    UnknownContract,
    UnknownVersion,
    Unreadable,
    VersionSkew,
    WaitingForBootstrapDeletion,
    WaitingForControlPlaneDeletion,
    WaitingForInfrastructureDeletion,
    WaitingForMinReadySeconds,
    WaitingForPreDrainHook,
    WaitingForPreTerminateHook,
    WaitingForRemediation,
    WaitingForVolumeDetach,
    WaitingForWorkersDeletion,
    Withdrawn,
    WriteRefused,
    WrongSecretType,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// For comparing with the reason of a stored condition, which may be any text.
impl PartialEq<str> for Reason {
    fn eq(&self, stored: &str) -> bool {
        self.to_string().as_str() == stored
    }
}

pub fn find(all: &[Condition], kind: ConditionType) -> Option<&Condition> {
    untyped::find(all, kind.as_str())
}

/// None if the condition is absent or unknown.
pub fn holds(all: &[Condition], kind: ConditionType) -> Option<bool> {
    untyped::holds(all, kind.as_str())
}

/// Edits a list of conditions. Those of other writers stay, and a time moves only with its status.
pub struct Editor<'a>(untyped::Editor<'a>);

impl<'a> Editor<'a> {
    pub fn new(all: &'a mut Vec<Condition>, generation: Option<i64>, now: jiff::Timestamp) -> Self {
        Self(untyped::Editor::new(all, generation, now))
    }

    /// A status of `None` is `Unknown`.
    pub fn set(
        &mut self,
        kind: ConditionType,
        status: impl Into<Option<bool>>,
        reason: Reason,
        message: &str,
    ) {
        self.0
            .set(kind.as_str(), status, &reason.to_string(), message);
    }

    pub fn remove(&mut self, kind: ConditionType) {
        self.0.remove(kind.as_str());
    }

    pub fn current(&self) -> &[Condition] {
        self.0.current()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_spelt_as_cluster_api_spells_them() {
        let ready = ConditionType::Ready;
        let reasons = [
            Reason::Holds(ready),
            Reason::Not(ready),
            Reason::Unknown(ready),
            Reason::DrainingNode,
        ];
        assert_eq!(
            reasons.map(|it| it.to_string()),
            ["Ready", "NotReady", "ReadyUnknown", "DrainingNode"]
        );
    }
}
