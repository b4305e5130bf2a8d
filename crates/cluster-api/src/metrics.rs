//! The metrics of stalls and rollbacks. The safeguards report those of guarded deployments, and the deployment
//! controller the rest.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, IntGaugeVec};
use trimtab_common::{
    Key,
    metrics::{gauge, level, plain_counter, plain_gauge},
};

use crate::progress::Blocker;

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

static BLOCKERS: Mutex<BTreeMap<Key, Blocker>> = Mutex::new(BTreeMap::new());

/// Makes every series present, at zero.
pub fn declare() {
    LazyLock::force(&STALLED);
    LazyLock::force(&ROLLBACKS);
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
