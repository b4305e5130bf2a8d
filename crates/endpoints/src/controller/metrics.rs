//! The controllers' own metrics. Those that upstream has keep its names.

use std::sync::LazyLock;

use prometheus::{Histogram, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec};
use trimtab_common::{
    ApiError, Delta,
    metrics::{SECONDS, counter, gauge, histogram, level, plain_gauge},
    reconciler::Stale,
};

use crate::{
    model::{Distribution, Service},
    plan::{
        Controller, Tally,
        node_check::Summary,
        policy::{
            Switch,
            status::{Readiness, Report},
        },
        upstream::upstream_name,
    },
};

/// Upstream's buckets.
const COUNTS: &[f64] = &[
    2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0, 16384.0,
    32768.0,
];

pub static DIFFERING: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_endpoints_services_differing",
        "Services whose objects have differed from Trimtab's plan for 2 s or more.",
    )
});
pub static SELECTOR_FAULTS: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_endpoints_selector_faults",
        "Services whose selector annotation does not parse, or has gone. `status` names them.",
    )
});
pub static UNKEPT: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_endpoints_services_unkept",
        "In a dry run: Services that depend on Trimtab while none leads, or whose traffic has been wrong for a minute.",
    )
});
pub static GUARD_HOLDS: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_endpoints_node_outage_guard",
        "1 while the Node outage guard keeps the Pods of silent Nodes published.",
    )
});
static CHECKED_NODES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Ready Nodes under --node-check, by state: answering, withdrawn, or unjudged: never heard from, or silent but taken to be alive.";
    gauge("trimtab_endpoints_checked_nodes", help, &["state"])
});
static NODE_CHECK_SUSPENDED: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_endpoints_node_check_suspended",
        "1 while so many Nodes are silent that the Node check withdraws nothing new.",
    )
});
static POLICIES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "EndpointPolicies, by state: serving from the first backend, failed_over to another, unready, or missing: deleted but still in force.";
    gauge("trimtab_endpoints_policies", help, &["state"])
});
static SWITCHES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Times that a policy has moved traffic to another backend, or to another Pod under leaderLease or maxActive.";
    counter("trimtab_endpoints_policy_switches_total", help, &["to"])
});
static CHECKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "trimtab_endpoints_checks_total",
        "Checks of Pods and outside addresses for EndpointPolicies, by result.",
        &["result"],
    )
});
static UPSTREAM_RUNNING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "1 while Trimtab holds back because kube-controller-manager runs the controller named. Turn that off with --controllers.";
    gauge("trimtab_endpoints_upstream_running", help, &["controller"])
});

static FROM_PODS: LazyLock<SliceMetrics> =
    LazyLock::new(|| SliceMetrics::new("endpoint_slice_controller"));
static SYNCS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "endpoint_slice_controller_syncs",
        "Reconciles of slices from Pods, by result.",
        &["result"],
    )
});
static CHANGED: LazyLock<HistogramVec> = LazyLock::new(|| {
    let name = "endpoint_slice_controller_endpointslices_changed_per_sync";
    histogram(
        name,
        "Slices written by a reconcile.",
        &["topology", "traffic_distribution"],
        &[0.0, 1.0, 2.5, 5.0, 10.0],
    )
});
static BY_DISTRIBUTION: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let name = "endpoint_slice_controller_services_count_by_traffic_distribution";
    gauge(
        name,
        "Services with each trafficDistribution in force.",
        &["traffic_distribution"],
    )
});

static MIRRORED: LazyLock<SliceMetrics> = LazyLock::new(|| SliceMetrics::new(MIRRORING));
static MIRROR_UPDATED: LazyLock<Histogram> = LazyLock::new(|| {
    plain(
        MIRRORING,
        "endpoints_updated_per_sync",
        "Endpoints altered by a reconcile.",
        COUNTS,
    )
});
static MIRROR_SKIPPED: LazyLock<Histogram> = LazyLock::new(|| {
    plain(
        MIRRORING,
        "addresses_skipped_per_sync",
        "Addresses that a reconcile did not mirror.",
        COUNTS,
    )
});
pub static MIRROR_DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    plain(
        MIRRORING,
        "endpoints_sync_duration",
        "Seconds that a reconcile took.",
        SECONDS,
    )
});
const MIRRORING: &str = "endpoint_slice_mirroring_controller";

/// What both kinds of slice controller report.
struct SliceMetrics {
    changes: IntCounterVec,
    endpoints: IntGauge,
    slices: IntGauge,
    fewest_slices: IntGauge,
    added: Histogram,
    removed: Histogram,
}

impl SliceMetrics {
    fn new(prefix: &str) -> Self {
        let changes = counter(
            &format!("{prefix}_changes"),
            "Slices written.",
            &["operation"],
        );
        drop(
            ["create", "update", "delete"].map(|operation| changes.with_label_values(&[operation])),
        );
        Self {
            changes,
            endpoints: plain_gauge(
                &format!("{prefix}_endpoints_desired"),
                "Endpoints that there should be.",
            ),
            slices: plain_gauge(
                &format!("{prefix}_num_endpoint_slices"),
                "Slices that there are.",
            ),
            fewest_slices: plain_gauge(
                &format!("{prefix}_desired_endpoint_slices"),
                "Slices that would do, tightly packed.",
            ),
            added: plain(
                prefix,
                "endpoints_added_per_sync",
                "Endpoints added by a reconcile.",
                COUNTS,
            ),
            removed: plain(
                prefix,
                "endpoints_removed_per_sync",
                "Endpoints removed by a reconcile.",
                COUNTS,
            ),
        }
    }

    fn of(controller: Controller) -> Option<&'static Self> {
        match controller {
            Controller::Slices => Some(&FROM_PODS),
            Controller::Mirror => Some(&MIRRORED),
            Controller::Endpoints => None,
        }
    }
}

fn plain(prefix: &str, name: &str, help: &str, buckets: &[f64]) -> Histogram {
    histogram(&format!("{prefix}_{name}"), help, &[], buckets).with_label_values::<&str>(&[])
}

/// Makes a controller's series present, at zero.
pub fn declare(controller: Controller) {
    set_upstream_running(controller, false);
    LazyLock::force(&GUARD_HOLDS);
    LazyLock::force(&UNKEPT);
    count_nodes(Summary::default());
    SliceMetrics::of(controller);
    match controller {
        Controller::Slices => {
            drop(["success", "stale", "error"].map(|result| SYNCS.with_label_values(&[result])));
            drop(
                Distribution::FIELD_VALUES
                    .map(|it| BY_DISTRIBUTION.with_label_values(&[it.field_value()])),
            );
            CHANGED.with_label_values(&["Disabled", ""]);
            count_policies(&[], 0);
            drop(["backend", "pod"].map(|to| SWITCHES.with_label_values(&[to])));
            drop(["passed", "failed"].map(|result| CHECKS.with_label_values(&[result])));
        }
        Controller::Mirror => {
            for metric in [&MIRROR_UPDATED, &MIRROR_SKIPPED, &MIRROR_DURATION] {
                LazyLock::force(metric);
            }
        }
        Controller::Endpoints => {}
    }
}

pub fn set_upstream_running(controller: Controller, running: bool) {
    UPSTREAM_RUNNING
        .with_label_values(&[upstream_name(controller)])
        .set(running.into());
}

pub fn count_policies(reports: &[&Report], missing: usize) {
    POLICIES.with_label_values(&["missing"]).set(level(missing));
    let state_of = |report: &Report| match report.readiness {
        Readiness::Serving(_) => "serving",
        Readiness::FailedOver(_) => "failed_over",
        _ => "unready",
    };
    for state in ["serving", "failed_over", "unready"] {
        let count = reports.iter().filter(|it| state_of(it) == state).count();
        POLICIES.with_label_values(&[state]).set(level(count));
    }
}

pub fn count_nodes(summary: Summary) {
    for (state, count) in [
        ("answering", summary.answering),
        ("withdrawn", summary.withdrawn),
        ("unjudged", summary.unjudged),
    ] {
        CHECKED_NODES.with_label_values(&[state]).set(level(count));
    }
    NODE_CHECK_SUSPENDED.set(summary.is_suspended.into());
}

pub fn count_switch(switch: &Switch) {
    let to = match switch {
        Switch::Backend(_) => "backend",
        Switch::Pod(_) => "pod",
    };
    SWITCHES.with_label_values(&[to]).inc();
}

pub fn count_check(passed: bool) {
    CHECKS
        .with_label_values(&[if passed { "passed" } else { "failed" }])
        .inc();
}

pub fn count_change(controller: Controller, verb: &str, dry_run: bool) {
    if let Some(metrics) = SliceMetrics::of(controller)
        && !dry_run
    {
        metrics.changes.with_label_values(&[verb]).inc();
    }
}

pub fn count_distribution(delta: &Delta<Service>) {
    for (service, step) in delta
        .old
        .iter()
        .map(|old| (old, -1))
        .chain(delta.new.iter().map(|new| (new, 1)))
    {
        if service.selector().is_some()
            && Distribution::FIELD_VALUES.contains(&service.distribution)
        {
            BY_DISTRIBUTION
                .with_label_values(&[service.distribution.field_value()])
                .add(step);
        }
    }
}

/// Replaces one Service's share of the totals.
pub fn move_gauges(controller: Controller, old: Tally, new: Tally) {
    let Some(metrics) = SliceMetrics::of(controller) else {
        return;
    };
    metrics
        .endpoints
        .add(level(new.endpoints) - level(old.endpoints));
    metrics.slices.add(level(new.slices) - level(old.slices));
    metrics
        .fewest_slices
        .add(level(new.fewest_slices) - level(old.fewest_slices));
}

pub fn observe_sync(
    controller: Controller,
    distribution: Distribution,
    tally: Tally,
    changes: usize,
    outcome: &anyhow::Result<()>,
) {
    let Some(metrics) = SliceMetrics::of(controller) else {
        return;
    };
    metrics.added.observe(tally.added as f64);
    metrics.removed.observe(tally.removed as f64);
    if controller == Controller::Mirror {
        MIRROR_UPDATED.observe(tally.updated as f64);
        MIRROR_SKIPPED.observe(tally.skipped as f64);
        return;
    }
    let result = match outcome {
        Ok(()) => "success",
        Err(error)
            if error.is::<Stale>() || error.downcast_ref().is_some_and(ApiError::is_conflict) =>
        {
            "stale"
        }
        Err(_) => "error",
    };
    SYNCS.with_label_values(&[result]).inc();
    let topology = if distribution == Distribution::Auto {
        "Auto"
    } else {
        "Disabled"
    };
    CHANGED
        .with_label_values(&[topology, distribution.field_value()])
        .observe(changes as f64);
}
