//! Declares metrics in the process's one registry, and renders them.

pub use prometheus::{GaugeVec, Histogram, IntCounter, IntGauge};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder, core::Collector,
};

/// Bucket bounds for things that take from a fraction of a millisecond to a minute.
pub const SECONDS: &[f64] = &[
    0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0,
];

/// Declares a counter. Call it once per name, from a `LazyLock`.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Declares a gauge of whole numbers.
pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

/// Declares a gauge of fractions, or of numbers past 2^63.
pub fn float_gauge(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    register(GaugeVec::new(Opts::new(name, help), labels))
}

/// Declares a histogram.
pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register(HistogramVec::new(
        HistogramOpts::new(name, help).buckets(buckets.to_vec()),
        labels,
    ))
}

/// Declares a counter without labels.
pub fn plain_counter(name: &str, help: &str) -> IntCounter {
    register(IntCounter::new(name, help))
}

/// Declares a gauge without labels.
pub fn plain_gauge(name: &str, help: &str) -> IntGauge {
    register(IntGauge::new(name, help))
}

/// A count as a gauge's value.
pub fn level(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names and labels are constants");
    prometheus::register(Box::new(metric.clone())).expect("each metric is declared once");
    metric
}

/// Every metric, in Prometheus's text format.
pub fn render() -> String {
    let text = TextEncoder::new()
        .encode_to_string(&prometheus::gather())
        .unwrap_or_default();
    let mut page = String::with_capacity(text.len());
    for line in text.lines() {
        // Some upstream counters that dashboards know lack `_total`, which only an untyped metric may.
        match line.strip_suffix(" counter") {
            Some(head) if head.starts_with("# TYPE ") && !head.ends_with("_total") => {
                page.extend([head, " untyped\n"]);
            }
            _ => page.extend([line, "\n"]),
        }
    }
    page
}
