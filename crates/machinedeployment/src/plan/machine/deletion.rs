//! The stages of a Machine's deletion: which apply, and what each waits for.

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_common::conditions::{Editor, stored_time};

use super::{DEFAULT_NODE_DELETION_TIMEOUT, NodeLookup};
use crate::model::{Cluster, External, Machine, owners};

/// The kubeadm control plane provider removes this hook once it has taken the Machine out of etcd.
const KUBEADM_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

/// What decides whether a Machine's Node is drained and deleted.
pub struct Surroundings<'a> {
    pub cluster: Option<&'a Cluster>,
    pub control_plane: Option<&'a External>,
    /// The Cluster has a control-plane Machine that is not being deleted.
    pub keeps_a_control_plane_machine: bool,
}

/// Whether the Machine may have a Node, in a cluster that will still be there to answer.
pub fn tends_node(machine: &Machine, node: &NodeLookup, around: &Surroundings) -> bool {
    let may_have_node = machine.node_name().is_some() || matches!(node, NodeLookup::Found(_));
    let is_last_api_server = machine.is_control_plane() && !around.keeps_a_control_plane_machine;
    may_have_node
        && !is_last_api_server
        && around
            .cluster
            .is_some_and(|cluster| !owners::is_deleting(cluster))
        && !around.control_plane.is_some_and(External::is_deleting)
}

/// Whether a Node that cannot be deleted is left behind.
pub fn gives_up_on_node(machine: &Machine, now: Timestamp) -> bool {
    let began = machine
        .metadata
        .deletion_timestamp
        .as_ref()
        .map_or(now, |time| time.0);
    is_overdue(
        began,
        machine
            .spec
            .deletion
            .node_deletion
            .or(Some(DEFAULT_NODE_DELETION_TIMEOUT)),
        now,
    )
}

/// A drain is not begun again: past it the kubelet may have stopped, and evicted Pods would never go.
fn is_past_draining(machine: &Machine) -> bool {
    let reason = machine
        .condition("Deleting")
        .map(|condition| &*condition.reason);
    let has_left_etcd = machine.is_control_plane()
        && owners::all(&machine.metadata).any(|owner| owner.kind == "KubeadmControlPlane")
        && !machine.annotations().contains_key(KUBEADM_HOOK);
    has_left_etcd
        || Stage::ALL
            .iter()
            .any(|stage| *stage >= Stage::PreTerminateHook && Some(stage.reason()) == reason)
        || machine
            .status
            .as_ref()
            .is_some_and(|status| status.deletion.pre_terminate_hook.is_some())
}

/// The stages of deletion, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    PreDrainHook,
    Drain,
    VolumeDetach,
    PreTerminateHook,
    Infrastructure,
    Bootstrap,
    Node,
}

impl Stage {
    pub const ALL: [Self; 7] = [
        Self::PreDrainHook,
        Self::Drain,
        Self::VolumeDetach,
        Self::PreTerminateHook,
        Self::Infrastructure,
        Self::Bootstrap,
        Self::Node,
    ];

    /// The reason of the condition `Deleting`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::PreDrainHook => "WaitingForPreDrainHook",
            Self::Drain => "DrainingNode",
            Self::VolumeDetach => "WaitingForVolumeDetach",
            Self::PreTerminateHook => "WaitingForPreTerminateHook",
            Self::Infrastructure => "WaitingForInfrastructureDeletion",
            Self::Bootstrap => "WaitingForBootstrapDeletion",
            Self::Node => "DeletingNode",
        }
    }

    /// Notes in the condition `Deleting` that the Machine waits at this stage.
    pub fn report(self, machine: &mut Machine, message: &str, now: Timestamp) {
        let conditions = &mut machine.status.get_or_insert_default().conditions;
        Editor::new(conditions, machine.metadata.generation, now).set(
            "Deleting",
            true,
            self.reason(),
            message,
        );
    }

    /// Whether the stage applies now. If so, and it is timed, its start is recorded.
    /// `tends_node`: the Machine may have a Node, and its cluster is not going away.
    pub fn enter(self, machine: &mut Machine, tends_node: bool, now: Timestamp) -> bool {
        let is_excluded = |suffix| {
            machine
                .annotations()
                .contains_key(&format!("machine.cluster.x-k8s.io/{suffix}"))
        };
        let no_drain = is_excluded("exclude-node-draining");
        let no_wait = is_excluded("exclude-wait-for-node-volume-detach");
        let may_drain = tends_node && !is_past_draining(machine);
        let limits = &machine.spec.deletion;
        let times = &mut machine.status.get_or_insert_default().deletion;
        let (applies, start, limit) = match self {
            Self::PreDrainHook => (may_drain, &mut times.pre_drain_hook, None),
            Self::Drain => (may_drain && !no_drain, &mut times.drain, limits.drain),
            Self::VolumeDetach => (
                may_drain && !no_wait,
                &mut times.volume_detach,
                limits.volume_detach,
            ),
            Self::PreTerminateHook => (true, &mut times.pre_terminate_hook, None),
            Self::Infrastructure | Self::Bootstrap => return true,
            Self::Node => return tends_node,
        };
        applies && !is_overdue(start.get_or_insert(stored_time(now)).0, limit, now)
    }

    /// What a hook stage waits for.
    pub fn hooks(self, machine: &Machine) -> Option<String> {
        let prefix = format!(
            "pre-{}.delete.hook.machine.cluster.x-k8s.io",
            if self == Self::PreDrainHook {
                "drain"
            } else {
                "terminate"
            }
        );
        let hooks: Vec<_> = machine
            .annotations()
            .keys()
            .filter(|key| key.starts_with(&prefix))
            .map(String::as_str)
            .collect();
        (!hooks.is_empty()).then(|| {
            format!(
                "waiting for the removal of the annotation {}",
                hooks.join(", ")
            )
        })
    }
}

/// Zero, or no limit, is never overdue.
fn is_overdue(start: Timestamp, limit: Option<i32>, now: Timestamp) -> bool {
    limit.is_some_and(|limit| limit > 0 && now.duration_since(start).as_secs() >= limit.into())
}
