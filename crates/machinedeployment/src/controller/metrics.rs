//! The controllers' own metrics.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, IntGaugeVec};
use strum::{IntoEnumIterator as _, VariantNames as _};
use trimtab_common::{
    Delta, Key,
    metrics::{gauge, level, plain_counter, plain_gauge},
};

use super::state::State;
use crate::{
    model::{Machine, MachinePhase, conditions, conditions::ConditionType},
    plan::{connection::ConnectionSummary, deployment::progress::Blocker},
};

static MACHINES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "trimtab_machinedeployment_machines",
        "Machines in each phase.",
        &["phase"],
    )
});
static STALLED: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_machinedeployment_stalled_rollouts",
        "Rollouts that are past their progress deadline.",
    )
});
static BLOCKER: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "1 for each stalled rollout, naming the Machine that blocks it. The series goes when the stall does.";
    gauge(
        "trimtab_machinedeployment_rollout_blocked",
        help,
        // Prometheus gives `namespace` to the target, and would rename ours.
        &["deployment_namespace", "deployment", "machine", "reason"],
    )
});
pub static ROLLBACKS: LazyLock<IntCounter> = LazyLock::new(|| {
    plain_counter(
        "trimtab_machinedeployment_rollbacks_total",
        "Automatic rollbacks.",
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

pub static PAUSES_RESTORED: LazyLock<IntCounter> = LazyLock::new(|| {
    plain_counter(
        "trimtab_machinedeployment_pauses_restored_total",
        "Times that a deployment was found unpaused with a change that no policy had allowed.",
    )
});
static GUARDED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "A RolloutPolicy's deployments, by state: rolling, waiting, or idle.";
    gauge(
        "trimtab_machinedeployment_policy_deployments",
        help,
        &["policy", "state"],
    )
});
static POLICY_CONDITION: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "1 while a RolloutPolicy's condition Ready or Stalled is true.";
    gauge(
        "trimtab_machinedeployment_policy_condition",
        help,
        &["policy", "condition"],
    )
});
static HELD: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "How long a RolloutPolicy has held its oldest waiting change.";
    gauge(
        "trimtab_machinedeployment_policy_held_seconds",
        help,
        &["policy"],
    )
});
static UNHEALED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Unhealthy Machines of old sets that nobody replaces, because a RolloutPolicy holds them in mid-rollout.";
    gauge(
        "trimtab_machinedeployment_policy_unhealed_machines",
        help,
        &["policy"],
    )
});

static BLOCKERS: Mutex<BTreeMap<Key, Blocker>> = Mutex::new(BTreeMap::new());

/// Makes every series present, at zero.
pub fn declare() {
    for phase in MachinePhase::VARIANTS {
        MACHINES.with_label_values(&[phase]);
    }
    STALLED.set(0);
    LazyLock::force(&ROLLBACKS);
    LazyLock::force(&PAUSES_RESTORED);
}

/// From the stored statuses, so that a standby reports what the leader does.
pub fn count_policies(state: &State) {
    for gauge in [&GUARDED, &POLICY_CONDITION, &HELD, &UNHEALED] {
        gauge.reset();
    }
    for policy in state.safeguards.policies.all() {
        let name = policy.name();
        let status = policy.stored.status.clone().unwrap_or_default();
        let rolling = i64::from(status.rolling);
        let waiting = i64::from(status.waiting);
        let idle = i64::from(status.deployments) - rolling - waiting;
        for (label, count) in [("rolling", rolling), ("waiting", waiting), ("idle", idle)] {
            GUARDED.with_label_values(&[name, label]).set(count);
        }
        for kind in [ConditionType::Ready, ConditionType::Stalled] {
            let holds = conditions::holds(&status.conditions, kind) == Some(true);
            POLICY_CONDITION
                .with_label_values(&[name, kind.as_str()])
                .set(holds.into());
        }
        let held = status
            .waiting_since
            .map(|since| jiff::Timestamp::now().duration_since(since.0).as_secs());
        HELD.with_label_values(&[name]).set(held.unwrap_or(0));
        UNHEALED
            .with_label_values(&[name])
            .set(status.unhealed_machines.into());
    }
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

fn blocker_labels<'a>(deployment: &'a Key, blocker: &'a Blocker) -> [&'a str; 4] {
    [
        &deployment.namespace,
        &deployment.name,
        &blocker.machine,
        &blocker.reason,
    ]
}

/// Records the Machine that a deployment's stalled rollout waits for, and its reason.
pub fn set_blocker(deployment: &Key, blocker: Option<Blocker>) {
    let mut blockers = BLOCKERS.lock();
    if let Some(old) = blockers.remove(deployment) {
        let _ = BLOCKER.remove_label_values(&blocker_labels(deployment, &old));
    }
    if let Some(new) = blocker {
        BLOCKER
            .with_label_values(&blocker_labels(deployment, &new))
            .set(1);
        blockers.insert(deployment.clone(), new);
    }
    STALLED.set(level(blockers.len()));
}
