//! The safeguards' metrics.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use prometheus::{IntGauge, IntGaugeVec};
use trimtab_cluster_api::conditions::{self, ConditionType};
use trimtab_common::metrics::{gauge, level, plain_gauge};

use super::state::State;
use crate::{model::policy::QueueEntry, plan::repair::Summary};

static GUARDED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "A RolloutPolicy's Clusters or deployments, by state: rolling, waiting, or idle.";
    gauge(
        "trimtab_machinedeployment_policy_deployments",
        help,
        &["policy", "state"],
    )
});
static POLICY_CONDITION: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help =
        "1 while a RolloutPolicy's condition is true: Ready, Stalled, HealingBlocked or Uncovered.";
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
        "Guarded Clusters and deployments whose RolloutPolicy is gone, or no longer selects them.",
    )
});

static REPAIRS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Unhealthy Machines under a RolloutPolicy's brake, by state: repairing or held. Only the leader has it.";
    gauge(
        "trimtab_machinedeployment_policy_repairs",
        help,
        &["policy", "state"],
    )
});
static PLACE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "The place of each of the first 50 in a RolloutPolicy's queue, from 1. Those that have their turn come first.";
    let labels = ["policy", "subject", "state", "version", "target", "until"];
    gauge(
        "trimtab_machinedeployment_policy_queue_place",
        help,
        &labels,
    )
});

/// From the plan, and not from a status, since a brake outlasts its policy.
pub(super) fn set_repairs(summaries: &BTreeMap<String, Summary>) {
    REPAIRS.reset();
    for (policy, summary) in summaries {
        for (state, count) in [("repairing", summary.repairing), ("held", summary.held)] {
            REPAIRS
                .with_label_values(&[policy, state])
                .set(level(count));
        }
    }
}

fn show_queue(policy: &str, queue: &[QueueEntry]) {
    for (entry, place) in queue.iter().zip(1..) {
        let until = entry.until.as_ref().map(|it| it.0.to_string());
        let [version, target, until] =
            [&entry.version, &entry.target, &until].map(|it| it.as_deref().unwrap_or(""));
        let labels = [
            policy,
            &entry.deployment,
            &entry.state,
            version,
            target,
            until,
        ];
        PLACE.with_label_values(&labels).set(place);
    }
}

pub(super) fn update(state: &State) {
    for gauge in [
        &GUARDED,
        &POLICY_CONDITION,
        &HELD,
        &UNHEALED,
        &MISSING,
        &PLACE,
    ] {
        gauge.reset();
    }
    count_policies(state);
    if state.deployment_queue.is_open() {
        count_without_policy(state);
        let braked = state
            .policies
            .all()
            .filter(|it| it.stored.spec.repair.is_some());
        for policy in braked {
            // So that both series are there before the first repair.
            for state in ["repairing", "held"] {
                REPAIRS.with_label_values(&[policy.name(), state]);
            }
        }
    } else {
        WITHOUT_POLICY.set(0);
        REPAIRS.reset();
    }
}

/// From the stored statuses, so that a standby reports what the leader does.
fn count_policies(state: &State) {
    for policy in state.policies.all() {
        let name = policy.name();
        let status = policy.stored.status.clone().unwrap_or_default();
        let rolling = i64::from(status.rolling);
        let waiting = i64::from(status.waiting);
        let idle = (i64::from(status.subjects()) - rolling - waiting).max(0);
        for (label, count) in [("rolling", rolling), ("waiting", waiting), ("idle", idle)] {
            GUARDED.with_label_values(&[name, label]).set(count);
        }
        for kind in [
            ConditionType::Ready,
            ConditionType::Stalled,
            ConditionType::HealingBlocked,
            ConditionType::Uncovered,
        ] {
            let holds = conditions::holds(&status.conditions, kind) == Some(true);
            POLICY_CONDITION
                .with_label_values(&[name, kind.as_str()])
                .set(holds.into());
        }
        show_queue(name, &status.queue);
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
