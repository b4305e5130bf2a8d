//! One Cluster with all that is below it.

use jiff::Timestamp;
use trimtab_cluster_api::{
    conditions::{ConditionType, Reason},
    names,
};

use crate::{
    model::{Cluster, ControlPlane, Machine, cluster::ClusterRecord, record::Record},
    plan::{
        deployment::{self, skew},
        policy::Policy,
        report::Status,
        subject::Work,
        turn,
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

    /// Whether it has its turn, and has yet to finish.
    pub fn is_under_way(&self) -> bool {
        let turn = self.stored().and_then(|it| it.record.turn.as_ref());
        turn.is_some_and(turn::is_under_way)
    }

    /// Whether that turn is the upgrade to the version of its topology.
    fn is_in_upgrade(&self) -> bool {
        let change = self.stored().map(|it| &it.change);
        self.is_under_way()
            && change.is_some_and(|it| {
                it.upgrade_inputs.is_some() && it.version.as_deref() == self.cluster.version()
            })
    }

    /// Only the topology knows of MachinePools, hooks and hosted control planes. It says the same while a new pool
    /// waits, so its word counts only in the turn of an upgrade.
    fn is_topology_busy(&self) -> bool {
        let reconciled = self.cluster.condition(ConditionType::TopologyReconciled);
        self.is_in_upgrade()
            && reconciled.is_some_and(|it| {
                Reason::ClusterUpgrading == *it.reason
                    || it.observed_generation < self.cluster.generation
            })
    }

    /// A target below its version. That is a leftover, and must not hold its other changes.
    pub fn outdated_target(&self) -> Option<String> {
        let version = numbers(self.cluster.version()?);
        let is_lower = |target: &String| {
            let target = numbers(target);
            target.len() >= 3 && target.iter().take(3).lt(version.iter().take(3))
        };
        self.cluster.target().filter(is_lower)
    }

    /// The version that it asks for, now or after the upgrade that is under way.
    pub fn next_version(&self) -> Option<String> {
        self.cluster
            .target()
            .filter(|_| self.outdated_target().is_none())
    }

    /// The version to write at its turn. Cluster API takes none during an upgrade, so it then waits for a turn of its own.
    pub fn target(&self) -> Option<String> {
        self.next_version()
            .filter(|_| !self.is_upgrading() && !self.is_in_upgrade())
    }
}

/// For putting versions in order.
pub(super) fn numbers(version: &str) -> Vec<u32> {
    let pieces = version.split(|it: char| !it.is_ascii_digit());
    pieces.filter_map(|it| it.parse().ok()).collect()
}

/// Whether a deployment has a change of its own that replaces working Machines.
pub(super) fn has_rollout(deployment: &deployment::View) -> bool {
    deployment.work(&record_of(deployment)) == Work::Rollout
}

pub(super) fn record_of(deployment: &deployment::View) -> Record {
    deployment.record().unwrap_or_default()
}
