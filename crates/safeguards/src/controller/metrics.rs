//! The safeguards' metrics.

use std::sync::LazyLock;

use jiff::Timestamp;
use prometheus::{IntGauge, IntGaugeVec};
use trimtab_cluster_api::conditions::{self, ConditionType};
use trimtab_common::metrics::{gauge, level, plain_gauge};

use super::state::State;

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
    let help = "Unhealthy Machines of held deployments that have not been replaced. An empty `policy` stands for a missing one.";
    gauge(
        "trimtab_machinedeployment_policy_unhealed_machines",
        help,
        &["policy"],
    )
});
static MISSING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "How many Machines with a Node held deployments lack. An empty `policy` stands for a missing one.";
    gauge(
        "trimtab_machinedeployment_policy_missing_machines",
        help,
        &["policy"],
    )
});
static WITHOUT_POLICY: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_machinedeployment_deployments_without_policy",
        "Guarded deployments whose RolloutPolicy is gone, or no longer selects them.",
    )
});

pub(super) fn update(state: &State) {
    for gauge in [&GUARDED, &POLICY_CONDITION, &HELD, &UNHEALED, &MISSING] {
        gauge.reset();
    }
    count_policies(state);
    if state.deployment_queue.is_open() {
        count_without_policy(state);
    } else {
        WITHOUT_POLICY.set(0);
    }
}

/// From the stored statuses, so that a standby reports what the leader does.
fn count_policies(state: &State) {
    for policy in state.policies.all() {
        let name = policy.name();
        let status = policy.stored.status.clone().unwrap_or_default();
        let rolling = i64::from(status.rolling);
        let waiting = i64::from(status.waiting);
        let idle = (i64::from(status.deployments) - rolling - waiting).max(0);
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
            .map(|since| Timestamp::now().duration_since(since.0).as_secs());
        HELD.with_label_values(&[name]).set(held.unwrap_or(0));
        UNHEALED
            .with_label_values(&[name])
            .set(status.unhealed_machines.into());
        MISSING
            .with_label_values(&[name])
            .set(status.missing_machines.into());
    }
}

/// No status counts these, so only the leader can.
fn count_without_policy(state: &State) {
    let all = state.decisions.all();
    let mut count = 0;
    for member in all.filter(|it| !it.decision.record.missing.is_empty()) {
        count += 1;
        if member.decision.verdict.hold().is_some() {
            let shortfall = member.subject.shortfall;
            UNHEALED
                .with_label_values(&[""])
                .add(level(shortfall.unhealed));
            MISSING
                .with_label_values(&[""])
                .add(level(shortfall.missing));
        }
    }
    WITHOUT_POLICY.set(count);
}
