//! The controller's own metrics. Every replica has them, a standby too.

use std::sync::LazyLock;

use kube::ResourceExt;
use prometheus::{GaugeVec, IntCounter, IntGauge, IntGaugeVec};
use trimtab_common::metrics::{float_gauge, gauge, plain_counter, plain_gauge};

use super::state::State;
use crate::{
    model::{Family, conditions::Reason},
    plan::{usage, usage::Usage},
};

static PER_RANGE: LazyLock<UsageGauges> =
    LazyLock::new(|| UsageGauges::new("range", "one ServiceCIDR", &["range", "family"]));
static PER_FAMILY: LazyLock<UsageGauges> =
    LazyLock::new(|| UsageGauges::new("family", "a family, overlaps counted once", &["family"]));
static MISMATCH: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_servicecidr_default_mismatch",
        "1 while the default ServiceCIDR differs from --service-cluster-ip-range.",
    )
});
static EXHAUSTED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "trimtab_servicecidr_pool_exhausted",
        "1 while a pool has no free block.",
        &["pool"],
    )
});
pub static BLOCKS_ADDED: LazyLock<IntCounter> = LazyLock::new(|| {
    plain_counter(
        "trimtab_servicecidr_blocks_added_total",
        "ServiceCIDRs added from pools.",
    )
});

struct UsageGauges {
    size: GaugeVec,
    used: GaugeVec,
    orphaned: GaugeVec,
}

impl UsageGauges {
    fn new(scope: &str, of: &str, labels: &[&str]) -> Self {
        let declare = |name: &str, help: &str| {
            float_gauge(
                &format!("trimtab_servicecidr_{scope}_{name}"),
                &format!("{help}, in {of}."),
                labels,
            )
        };
        Self {
            size: declare("size", "Addresses that a Service can get"),
            used: declare("used", "Addresses that are taken"),
            orphaned: declare("orphaned", "Services' addresses that no live range covers"),
        }
    }

    fn set(&self, labels: &[&str], usage: Usage) {
        self.size.with_label_values(labels).set(usage.size as f64);
        self.used.with_label_values(labels).set(usage.used as f64);
        self.orphaned
            .with_label_values(labels)
            .set(usage.orphaned as f64);
    }

    fn reset(&self) {
        self.size.reset();
        self.used.reset();
        self.orphaned.reset();
    }
}

/// Sets every gauge anew, so that the series of a deleted range or pool go with it.
pub fn update(state: &mut State) {
    if !std::mem::take(&mut state.metrics_are_stale) {
        return;
    }
    LazyLock::force(&BLOCKS_ADDED);
    MISMATCH.set(state.mismatch().is_some().into());
    PER_RANGE.reset();
    let ranges = state.all_ranges();
    for family in Family::BOTH {
        let label = family.to_string();
        let live = usage::live(&ranges, family);
        PER_FAMILY.set(
            &[&label],
            Usage::of_family(&ranges, &state.addresses, family),
        );
        for range in &ranges {
            if let Some(usage) = Usage::of_range(range, &live, &state.addresses, family) {
                PER_RANGE.set(&[&range.name, &label], usage);
            }
        }
    }
    EXHAUSTED.reset();
    for pool in state.pools.all() {
        let is_exhausted = state.pool_readiness(pool).reason == Reason::Exhausted;
        EXHAUSTED
            .with_label_values(&[pool.name_any()])
            .set(is_exhausted.into());
    }
}
