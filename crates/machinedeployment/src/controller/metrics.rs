//! The controllers' own metrics.

use std::sync::LazyLock;

use prometheus::{IntGauge, IntGaugeVec};
use strum::{IntoEnumIterator as _, VariantNames as _};
pub use trimtab_cluster_api::metrics::{ROLLBACKS, set_blocker};
use trimtab_common::{
    Delta,
    metrics::{gauge, level, plain_gauge},
};

use super::state::State;
use crate::{
    model::{Machine, MachinePhase, conditions::ConditionType},
    plan::connection::ConnectionSummary,
};

static MACHINES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "trimtab_machinedeployment_machines",
        "Machines in each phase.",
        &["phase"],
    )
});
pub static MANAGER: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_machinedeployment_upstream_running",
        "1 while nothing is written because Cluster API's manager is there.",
    )
});

static WORKLOAD_CLUSTERS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Workload clusters, by state: connected, pending (not expected to answer yet) or unreadable.";
    gauge(
        "trimtab_machinedeployment_workload_clusters",
        help,
        &["state"],
    )
});
static UNSUPPORTED: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_machinedeployment_unsupported_clusters",
        "Clusters that are left alone because they need Cluster API's manager.",
    )
});

/// Makes every series present, at zero.
pub fn declare() {
    for phase in MachinePhase::VARIANTS {
        MACHINES.with_label_values(&[phase]);
    }
    trimtab_cluster_api::metrics::declare();
}

pub fn count_clusters(state: &State) {
    let states = state
        .workloads
        .iter()
        .map(|(key, workload)| workload.connection().summary(state.cluster(key)));
    for summary in ConnectionSummary::iter() {
        let count = states.clone().filter(|it| *it == summary).count();
        WORKLOAD_CLUSTERS
            .with_label_values::<&str>(&[summary.into()])
            .set(level(count));
    }
    UNSUPPORTED.set(level(
        state
            .clusters
            .all()
            .filter(|it| it.holds(ConditionType::Stalled) == Some(true))
            .count(),
    ));
}

pub fn count_phases(delta: &Delta<Machine>) {
    for (machine, step) in delta
        .old
        .iter()
        .map(|old| (old, -1))
        .chain(delta.new.iter().map(|new| (new, 1)))
    {
        let phase = machine
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref()?.parse().ok())
            .unwrap_or(MachinePhase::Pending);
        MACHINES
            .with_label_values::<&str>(&[phase.into()])
            .add(step);
    }
}
