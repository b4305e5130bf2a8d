//! The controller's own metrics.

use std::sync::LazyLock;

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec};
use trimtab_common::metrics::{counter, gauge, plain_gauge};

pub static SERVERS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "trimtab_apiserver_endpoints_servers",
        "API servers that this instance finds answering, down or published.",
        &["state"],
    )
});
pub static CHECKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "trimtab_apiserver_endpoints_checks_total",
        "Checks of /readyz, by result.",
        &["result"],
    )
});
pub static ALL_FAILING: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_apiserver_endpoints_all_checks_failing",
        "1 while no server passes, and the last good list stays.",
    )
});
pub static OVER_COUNT: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_apiserver_endpoints_too_many_servers",
        "1 while more servers answer than --apiserver-count.",
    )
});
pub static UPSTREAM: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_apiserver_endpoints_upstream_running",
        "1 while an API server lacks --endpoint-reconciler-type=none, and Trimtab holds back.",
    )
});
pub static UNRESOLVED: LazyLock<IntGauge> = LazyLock::new(|| {
    plain_gauge(
        "trimtab_apiserver_endpoints_unresolved_names",
        "Values of --address that do not resolve.",
    )
});

/// Makes every series present, at zero.
pub fn declare() {
    drop(["answering", "down", "published"].map(|state| SERVERS.with_label_values(&[state])));
    drop(["passed", "failed"].map(|result| CHECKS.with_label_values(&[result])));
    for gauge in [&ALL_FAILING, &OVER_COUNT, &UPSTREAM, &UNRESOLVED] {
        gauge.set(0);
    }
}
