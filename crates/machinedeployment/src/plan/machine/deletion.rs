//! The stages of a Machine's deletion: which apply, and what each waits for.

use jiff::Timestamp;
use kube::ResourceExt;
use strum::{EnumIter, IntoEnumIterator};

use super::node_lookup::NodeLookup;
use crate::{
    model::{
        Cluster, External, Machine,
        conditions::{ConditionType, Editor, Reason, stored_time},
        owners,
    },
    plan::{problem::Problem, validation::DEFAULT_NODE_DELETION_TIMEOUT},
};

/// The kubeadm control plane provider removes this hook once it has taken the Machine out of etcd.
const KUBEADM_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

/// What decides whether a Machine's Node is drained and deleted.
pub struct ClusterFacts<'a> {
    pub cluster: Option<&'a Cluster>,
    pub control_plane: Option<&'a External>,
    /// The Cluster has a control-plane Machine that is not being deleted.
    pub keeps_a_control_plane_machine: bool,
}

/// What a deletion does about the Machine's Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeHandling {
    /// There is none, or its cluster will not be there to answer.
    Leave,
    /// The provider's machine is going or gone, so no kubelet would end a Pod or release a volume.
    Delete,
    DrainAndDelete,
}

pub fn node_handling(
    machine: &Machine,
    node: &NodeLookup,
    infrastructure: &Result<&External, Problem>,
    facts: &ClusterFacts,
) -> NodeHandling {
    // Only a list that lacks the provider's machine shows that it has gone. A list that fails shows nothing.
    let is_host_lost = match infrastructure {
        Ok(host) => host.is_deleting(),
        Err(problem) => problem.is_absence(),
    };
    if !handles_node(machine, node, facts) {
        NodeHandling::Leave
    } else if is_host_lost {
        NodeHandling::Delete
    } else {
        NodeHandling::DrainAndDelete
    }
}

/// Whether the Machine may have a Node, in a cluster that will still be there to answer.
fn handles_node(machine: &Machine, node: &NodeLookup, facts: &ClusterFacts) -> bool {
    let may_have_node = machine.node_name().is_some() || matches!(node, NodeLookup::Found(_));
    let is_last_api_server = machine.is_control_plane() && !facts.keeps_a_control_plane_machine;
    may_have_node
        && !is_last_api_server
        && facts
            .cluster
            .is_some_and(|cluster| !owners::is_deleting(cluster))
        && !facts.control_plane.is_some_and(External::is_deleting)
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
        .condition(ConditionType::Deleting)
        .map(|condition| &*condition.reason);
    let has_left_etcd = machine.is_control_plane()
        && owners::all(&machine.metadata).any(|owner| owner.kind == "KubeadmControlPlane")
        && !machine.annotations().contains_key(KUBEADM_HOOK);
    has_left_etcd
        || Stage::iter().any(|stage| {
            stage >= Stage::PreTerminateHook && reason.is_some_and(|it| stage.reason() == *it)
        })
        || machine
            .status
            .as_ref()
            .is_some_and(|status| status.deletion.pre_terminate_hook.is_some())
}

/// The stages of deletion, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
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
    /// The reason of the condition `Deleting`.
    pub fn reason(self) -> Reason {
        match self {
            Self::PreDrainHook => Reason::WaitingForPreDrainHook,
            Self::Drain => Reason::DrainingNode,
            Self::VolumeDetach => Reason::WaitingForVolumeDetach,
            Self::PreTerminateHook => Reason::WaitingForPreTerminateHook,
            Self::Infrastructure => Reason::WaitingForInfrastructureDeletion,
            Self::Bootstrap => Reason::WaitingForBootstrapDeletion,
            Self::Node => Reason::DeletingNode,
        }
    }

    /// Notes in the condition `Deleting` that the Machine waits at this stage.
    pub fn report(self, machine: &mut Machine, message: &str, now: Timestamp) {
        let conditions = &mut machine.status.get_or_insert_default().conditions;
        Editor::new(conditions, machine.metadata.generation, now).set(
            ConditionType::Deleting,
            true,
            self.reason(),
            message,
        );
    }

    /// Whether the stage applies now. If so, and it is timed, its start is recorded.
    pub fn enter(self, machine: &mut Machine, node: NodeHandling, now: Timestamp) -> bool {
        let is_excluded = |suffix| {
            machine
                .annotations()
                .contains_key(&format!("machine.cluster.x-k8s.io/{suffix}"))
        };
        let no_drain = is_excluded("exclude-node-draining");
        let no_wait = is_excluded("exclude-wait-for-node-volume-detach");
        let is_before_drain = node != NodeHandling::Leave && !is_past_draining(machine);
        let may_drain = is_before_drain && node == NodeHandling::DrainAndDelete;
        let limits = &machine.spec.deletion;
        let times = &mut machine.status.get_or_insert_default().deletion;
        let (applies, start, limit) = match self {
            Self::PreDrainHook => (is_before_drain, &mut times.pre_drain_hook, None),
            Self::Drain => (may_drain && !no_drain, &mut times.drain, limits.drain),
            Self::VolumeDetach => (
                may_drain && !no_wait,
                &mut times.volume_detach,
                limits.volume_detach,
            ),
            Self::PreTerminateHook => (true, &mut times.pre_terminate_hook, None),
            Self::Infrastructure | Self::Bootstrap => return true,
            Self::Node => return node != NodeHandling::Leave,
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
        if hooks.is_empty() {
            return None;
        }
        Some(format!(
            "waiting for the removal of the annotation {}",
            hooks.join(", ")
        ))
    }
}

/// Zero, or no limit, is never overdue.
fn is_overdue(start: Timestamp, limit: Option<i32>, now: Timestamp) -> bool {
    limit.is_some_and(|limit| limit > 0 && now.duration_since(start).as_secs() >= limit.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Stage::*, *};
    use crate::plan::tests::machine;

    fn stages(patch: Value, node: NodeHandling) -> Vec<Stage> {
        let mut machine = machine("m", 2020, patch);
        let now = "2020-01-01T00:01:00Z".parse().unwrap();
        // Entering the last hook's stage ends the drain, as it does in a real deletion.
        Stage::iter()
            .filter(|stage| stage.enter(&mut machine, node, now))
            .collect()
    }

    #[test]
    fn a_machine_with_a_node_goes_through_every_stage() {
        assert_eq!(
            stages(json!({}), NodeHandling::DrainAndDelete),
            [
                PreDrainHook,
                Drain,
                VolumeDetach,
                PreTerminateHook,
                Infrastructure,
                Bootstrap,
                Node
            ]
        );
    }

    #[test]
    fn without_a_node_only_the_last_hook_and_the_providers_objects_are_left() {
        assert_eq!(
            stages(json!({}), NodeHandling::Leave),
            [PreTerminateHook, Infrastructure, Bootstrap]
        );
    }

    #[test]
    fn once_the_host_is_known_to_be_going_only_the_drain_and_the_volumes_are_passed_over() {
        let mut going = External::default();
        going.metadata.deletion_timestamp = Some(stored_time(Timestamp::UNIX_EPOCH));
        let facts = ClusterFacts {
            cluster: Some(&Cluster::default()),
            control_plane: None,
            keeps_a_control_plane_machine: false,
        };
        let machine = machine("m", 2020, json!({}));
        let unlisted = Problem::new(Reason::ProviderNotFound, "");
        for (host, expected) in [
            (Ok(&External::default()), NodeHandling::DrainAndDelete),
            (Err(unlisted), NodeHandling::DrainAndDelete),
            (Ok(&going), NodeHandling::Delete),
            (
                Err(Problem::new(Reason::DoesNotExist, "")),
                NodeHandling::Delete,
            ),
        ] {
            let handling = node_handling(&machine, &NodeLookup::Missing, &host, &facts);
            assert_eq!(handling, expected, "{host:?}");
        }
        assert_eq!(
            stages(json!({}), NodeHandling::Delete),
            [
                PreDrainHook,
                PreTerminateHook,
                Infrastructure,
                Bootstrap,
                Node
            ]
        );
    }

    #[test]
    fn a_drain_is_skipped_if_it_is_excluded_or_has_timed_out() {
        let excluded = json!({ "metadata": { "annotations": { "machine.cluster.x-k8s.io/exclude-node-draining": "" } } });
        let timed_out = json!({
            "spec": { "deletion": { "nodeDrainTimeoutSeconds": 60 } },
            "status": { "deletion": { "nodeDrainStartTime": "2020-01-01T00:00:00Z" } },
        });
        for patch in [excluded, timed_out] {
            assert_eq!(
                stages(patch.clone(), NodeHandling::DrainAndDelete)[..2],
                [PreDrainHook, VolumeDetach],
                "{patch}"
            );
        }
    }
}
