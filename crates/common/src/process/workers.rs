//! Workers that take keys from a queue and hand them to a reconciler, while this process leads.

use std::{panic::AssertUnwindSafe, sync::LazyLock, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};
use tokio::{task::JoinSet, time::Instant};
use tracing::{debug, warn};

use super::leading::Leading;
use crate::{
    ApiError, Queue, Writer,
    leader::Leadership,
    log, metrics,
    queue::{Outcome, Priority},
    reconciler::{Reconciler, Stale, WorkerOptions},
    text::one_line,
    watch::PendingWrite,
    write::futility::{FutileWrites, WriteSummary},
};

/// How long a key waits to see its own writes. Past that the watch is broken, or will never report
/// them; the next plan's writes are conditional, so a stale one fails.
const OBSERVATION_DEADLINE: Duration = Duration::from_secs(30);

/// A write that is unreported, or a key that conflicts, for this long makes the watches check their caches against the server.
const RECHECK_AFTER: Duration = Duration::from_secs(5);

static PANICS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter(
        "trimtab_reconcile_panics_total",
        "Reconciles that panicked. Each is a bug, and is retried like any error.",
        &["queue"],
    )
});

static FUTILE: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Pauses for a key whose writes are altered by admission or undone by another writer. The log says which.";
    metrics::counter("trimtab_futile_writes_total", help, &["queue"])
});

static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help =
        "Reconciles, by result: success, conflict (planned from a view that had aged) or error.";
    metrics::counter("trimtab_reconciles_total", help, &["queue", "result"])
});

static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    metrics::histogram(
        "trimtab_reconcile_duration_seconds",
        "Time to plan and write.",
        &["queue"],
        metrics::SECONDS,
    )
});

static AVOIDED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter(
        "trimtab_writes_avoided_total",
        "Reconciles that found nothing to write.",
        &["queue"],
    )
});

pub(crate) struct Driver<R: Reconciler> {
    leading: Leading,
    queue: Queue<R::Key>,
    reconciler: R,
    worker_options: WorkerOptions,
    metrics: Metrics,
    futile_writes: Mutex<FutileWrites<R::Key>>,
    /// Since when each key's reconciles have only conflicted.
    conflicting: Mutex<foldhash::HashMap<R::Key, Instant>>,
}

struct Metrics {
    successes: IntCounter,
    conflicts: IntCounter,
    errors: IntCounter,
    panics: IntCounter,
    futile: IntCounter,
    avoided: IntCounter,
    duration: Histogram,
}

impl<R: Reconciler> Driver<R> {
    pub fn new(
        leading: Leading,
        queue: Queue<R::Key>,
        reconciler: R,
        worker_options: WorkerOptions,
    ) -> Self {
        let name = queue.name();
        let metrics = Metrics {
            successes: RECONCILES.with_label_values(&[name, "success"]),
            conflicts: RECONCILES.with_label_values(&[name, "conflict"]),
            errors: RECONCILES.with_label_values(&[name, "error"]),
            panics: PANICS.with_label_values(&[name]),
            futile: FUTILE.with_label_values(&[name]),
            avoided: AVOIDED.with_label_values(&[name]),
            duration: DURATION.with_label_values(&[name]),
        };
        Self {
            leading,
            queue,
            reconciler,
            worker_options,
            metrics,
            futile_writes: Mutex::new(FutileWrites::new(Instant::now())),
            conflicting: Mutex::default(),
        }
    }

    /// Works whenever the process leads, until it stops.
    pub async fn run(self) {
        while let Some(leadership) = self.leading.next_leadership().await {
            self.queue.open();
            self.begin();
            let workers = (0..self.worker_options.workers.get())
                .map(|position| self.work(self.priorities_of(position), &leadership));
            let stand_in = leadership.on_standing_in(|| {
                let unfinished = self.reconciler.unfinished();
                unfinished.into_iter().for_each(|key| self.queue.add(key));
            });
            tokio::select! {
                _ = futures::future::join_all(workers) => {}
                _ = futures::future::join4(self.queue.run_timers(), self.resync(), self.follow_rewinds(), stand_in) => {}
            }
            self.queue.close();
        }
    }

    fn begin(&self) {
        self.conflicting.lock().clear();
        self.reconciler.on_started_leading();
        self.queue.sweep(self.reconciler.keys());
    }

    /// Once revisions have gone back, what a reconciler remembers is as stale as after another process has led.
    async fn follow_rewinds(&self) {
        let mut rewinds = self.leading.api.watches().rewinds.subscribe();
        while rewinds.changed().await.is_ok() {
            self.begin();
        }
    }

    /// At least half of the workers take only fresh keys, so a sweep full of slow writes holds none up.
    /// One looks at the sweep first, so that endless fresh keys do not hold the sweep up either.
    fn priorities_of(&self, position: usize) -> &'static [Priority] {
        match (position, self.worker_options.workers.get()) {
            (0, 2..) => &[Priority::Sweep, Priority::Fresh],
            (_, workers) if position < (workers / 2).max(1) => &[Priority::Fresh, Priority::Sweep],
            _ => &[Priority::Fresh],
        }
    }

    async fn resync(&self) {
        while !self.worker_options.resync.is_zero() {
            tokio::time::sleep(self.worker_options.resync).await;
            self.queue.sweep(self.reconciler.keys());
        }
    }

    async fn work(&self, priorities: &[Priority], leadership: &Leadership) {
        let mut awaiting_watch = JoinSet::new();
        let over = leadership.over();
        tokio::pin!(over);
        loop {
            let key = tokio::select! {
                biased;
                () = &mut over => return,
                key = self.queue.take(priorities) => key,
            };
            let is_suspect = self.futile_writes.lock().is_suspect(&key, Instant::now());
            let writer = self
                .leading
                .writer(leadership)
                .naming_other_writers(is_suspect);
            let outcome = self.reconcile(&key, &writer, leadership).await;
            let (pending, summary) = writer.finish();
            let outcome = self.throttle_if_futile(&key, &summary).unwrap_or(outcome);
            if pending.is_empty() {
                self.queue.finish(key, outcome);
                // A reconcile that writes nothing never waits, and a sweep of them would starve the watches.
                tokio::task::yield_now().await;
            } else {
                // Hold the key until the caches have our writes, or the next plan would repeat them. Wait in a
                // task, so that the worker is free.
                let queue = self.queue.clone();
                let api = self.leading.api.clone();
                awaiting_watch.spawn(async move {
                    if !are_observed(&pending, &api).await {
                        warn!(queue = queue.name(), %key, "the watch has not reported our own write");
                    }
                    queue.finish(key, outcome);
                });
            }
            while awaiting_watch.try_join_next().is_some() {}
        }
    }

    fn throttle_if_futile(&self, key: &R::Key, summary: &WriteSummary) -> Option<Outcome> {
        let pause = self
            .futile_writes
            .lock()
            .note(key, summary, Instant::now())?;
        self.metrics.futile.inc();
        if let Some(count) = log::admit(&format!("futile {} {key}", self.queue.name())) {
            let why = summary.altered.as_ref().unwrap_or(&summary.description);
            warn!(queue = self.queue.name(), %key, "slowing down, since writing does not help: {}{count}", one_line(why));
        }
        Some(Outcome::Throttled(pause))
    }

    async fn reconcile(&self, key: &R::Key, writer: &Writer, leadership: &Leadership) -> Outcome {
        let started = Instant::now();
        // The whole reconcile is behind the leader guard, so that a read which began under this leadership cannot inform the next.
        let work = leadership.guard(async { self.reconciler.reconcile(key, writer).await });
        let result = AssertUnwindSafe(work)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                self.metrics.panics.inc();
                Err(anyhow::anyhow!(
                    "the reconcile has panicked, which is a bug in Trimtab"
                ))
            });
        self.metrics
            .duration
            .observe(started.elapsed().as_secs_f64());
        let conflicting_since = self.conflicting.lock().remove(key);
        let error = match result {
            Ok(again) => {
                self.metrics.successes.inc();
                self.metrics.avoided.inc_by((!writer.wrote()).into());
                return Outcome::Done(again);
            }
            Err(error) => error,
        };
        let cause = error.downcast_ref::<ApiError>();
        let message = one_line(&format!("{error:#}"));
        let overtaken = |cause: &ApiError| {
            cause.is_conflict() || cause.is_not_found() || matches!(cause, ApiError::Deposed)
        };
        if error.is::<Stale>() || cause.is_some_and(overtaken) {
            self.metrics.conflicts.inc();
            debug!(queue = self.queue.name(), %key, "planning again: {message}");
            let since = conflicting_since.unwrap_or(started);
            self.conflicting.lock().insert(key.clone(), since);
            if since.elapsed() >= RECHECK_AFTER {
                self.leading.api.watches().recheck_requests.send_replace(());
            }
        } else {
            self.metrics.errors.inc();
            // Where the server does not answer, every key fails alike.
            let is_general = cause.is_some_and(|cause| cause.code().is_none());
            let topic = if is_general {
                message.clone()
            } else {
                format!("{key} {message}")
            };
            if let Some(count) = log::admit(&topic) {
                warn!(queue = self.queue.name(), %key, "will retry: {message}{count}");
            }
        }
        Outcome::Failed {
            retry_after: cause.and_then(ApiError::retry_after),
        }
    }
}

/// Waits for the watches to report `writes`, and says whether they have in time.
async fn are_observed(writes: &[PendingWrite], api: &crate::Api) -> bool {
    let all = || futures::future::join_all(writes.iter().map(PendingWrite::observed));
    if tokio::time::timeout(RECHECK_AFTER, all()).await.is_ok() {
        return true;
    }
    api.watches().recheck_requests.send_replace(());
    tokio::time::timeout(OBSERVATION_DEADLINE.saturating_sub(RECHECK_AFTER), all())
        .await
        .is_ok()
}
