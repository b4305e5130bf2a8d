//! A queue's metrics, under the names that Kubernetes dashboards know.

use std::sync::LazyLock;

use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
};
use tokio::time::Instant;

use crate::metrics::{SECONDS, counter, float_gauge, gauge, histogram};

const NAME: &[&str] = &["name"];

static DEPTH: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("workqueue_depth", "Keys that wait.", NAME));
static ADDS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("workqueue_adds_total", "Keys that joined the queue.", NAME));
static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "workqueue_retries_total",
        "Keys put back after a failure.",
        NAME,
    )
});
static WAIT: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram(
        "workqueue_queue_duration_seconds",
        "How long keys waited.",
        NAME,
        SECONDS,
    )
});
static WORK: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "From taking a key until its writes were seen on the watch.";
    histogram("workqueue_work_duration_seconds", help, NAME, SECONDS)
});
static UNFINISHED: LazyLock<GaugeVec> = LazyLock::new(|| {
    float_gauge(
        "workqueue_unfinished_work_seconds",
        "The ages of all reconciles in progress, summed.",
        NAME,
    )
});
static LONGEST: LazyLock<GaugeVec> = LazyLock::new(|| {
    float_gauge(
        "workqueue_longest_running_processor_seconds",
        "The age of the oldest reconcile in progress.",
        NAME,
    )
});

pub struct Metrics {
    pub depth: IntGauge,
    pub adds: IntCounter,
    pub retries: IntCounter,
    pub wait: Histogram,
    pub work: Histogram,
    unfinished: Gauge,
    longest: Gauge,
}

impl Metrics {
    pub fn new(name: &str) -> Self {
        Self {
            depth: DEPTH.with_label_values(&[name]),
            adds: ADDS.with_label_values(&[name]),
            retries: RETRIES.with_label_values(&[name]),
            wait: WAIT.with_label_values(&[name]),
            work: WORK.with_label_values(&[name]),
            unfinished: UNFINISHED.with_label_values(&[name]),
            longest: LONGEST.with_label_values(&[name]),
        }
    }

    pub fn observe_running(&self, starts: impl Iterator<Item = Instant>) {
        let ages = starts.map(|start| start.elapsed().as_secs_f64());
        let (sum, longest) = ages.fold((0.0, 0.0), |(sum, longest), age| {
            (sum + age, age.max(longest))
        });
        self.unfinished.set(sum);
        self.longest.set(longest);
    }
}
