//! One Cluster with all that is below it.

use jiff::Timestamp;
use trimtab_cluster_api::{
    conditions::{ConditionType, Reason},
    names,
};

use crate::{
    model::{
        Cluster, ControlPlane, Machine,
        cluster::ClusterRecord,
        record::{Phase, Record},
    },
    plan::{
        deployment::{self, skew},
        policy::Policy,
        report::Status,
        subject::Work,
    },
};

pub struct View<'a> {
    pub cluster: &'a Cluster,
    /// The error says why it cannot be read.
    pub control_plane: Result<Option<&'a ControlPlane>, String>,
    pub control_plane_machines: Vec<&'a Machine>,
    /// Those that are not being deleted, by name.
    pub deployments: Vec<deployment::View<'a>>,
    /// The fingerprint of its ClusterClass.
    pub class: Option<&'a str>,
    /// The names of its MachinePools, sorted.
    pub pools: Vec<&'a str>,
    /// Those that select it, by name.
    pub policies: Vec<&'a Policy>,
    /// What the API server has said against its target version.
    pub target_refusal: Option<&'a str>,
    pub now: Timestamp,
}

impl<'a> View<'a> {
    pub fn stored(&self) -> Option<&'a ClusterRecord> {
        self.cluster.record.as_deref()
    }

    pub fn control_plane(&self) -> Option<&'a ControlPlane> {
        self.control_plane.clone().ok().flatten()
    }

    pub(in crate::plan) fn status(&self) -> Status<'a> {
        Status {
            meta: &self.cluster.meta,
            generation: self.cluster.generation,
            conditions: &self.cluster.conditions,
            now: self.now,
        }
    }

    pub fn is_paused(&self) -> bool {
        let mark = self.cluster.annotation(names::PAUSED);
        self.cluster.is_paused || mark.is_some_and(|it| it != names::PAUSED_FOR_MANAGER)
    }

    /// The deployments that wait for its turn: all but those that somebody has released by name.
    pub fn parts(&self) -> impl Iterator<Item = &deployment::View<'a>> {
        self.deployments.iter().filter(|it| !it.is_released())
    }

    /// Whether its control plane has yet to get the version of its topology.
    pub fn is_control_plane_behind(&self) -> bool {
        let Some(wanted) = self.cluster.version() else {
            return false;
        };
        let members = self.control_plane_machines.iter();
        let of_machines = members.filter_map(|it| it.control_plane.as_ref()?.version.as_deref());
        let of_spec = self.control_plane().and_then(|it| it.version.as_deref());
        // A hosted one has no Machines, and may spell versions in a way of its own.
        let of_spec = of_spec.filter(|_| !self.control_plane_machines.is_empty());
        of_machines.chain(of_spec).any(|it| it != wanted)
    }

    /// Whether the version of its topology has yet to reach all of it.
    pub fn is_upgrading(&self) -> bool {
        let is_behind =
            |it: &deployment::View| skew::awaited_version(it).is_some() || skew::is_upgrading(it);
        self.is_control_plane_behind() || self.parts().any(is_behind) || self.is_topology_busy()
    }

    /// Only the topology knows of MachinePools, hooks and hosted control planes. It says the same while a new pool
    /// waits, so its word counts only in the turn of an upgrade.
    fn is_topology_busy(&self) -> bool {
        let is_in_upgrade = self.stored().is_some_and(|it| {
            let phase = it.record.turn.as_ref().map(|it| &it.phase);
            matches!(phase, Some(Phase::Rolling { .. } | Phase::Stalled { .. }))
                && it.change.upgrade_inputs.is_some()
                && it.change.version.as_deref() == self.cluster.version()
        });
        let reconciled = self.cluster.condition(ConditionType::TopologyReconciled);
        is_in_upgrade
            && reconciled.is_some_and(|it| {
                Reason::ClusterUpgrading == *it.reason
                    || it.observed_generation < self.cluster.generation
            })
    }

    /// The version to write at its turn. Cluster API takes none during an upgrade, so it then waits for the next.
    pub fn target(&self) -> Option<String> {
        self.cluster.target().filter(|_| !self.is_upgrading())
    }
}

/// Whether a deployment has a change of its own that replaces working Machines.
pub(super) fn has_rollout(deployment: &deployment::View) -> bool {
    deployment.work(&record_of(deployment)) == Work::Rollout
}

pub(super) fn record_of(deployment: &deployment::View) -> Record {
    deployment.record().unwrap_or_default()
}
