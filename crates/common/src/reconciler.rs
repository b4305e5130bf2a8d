//! Workers that take keys from a queue and hand them to a controller, while this process leads.

use std::{num::NonZeroUsize, panic::AssertUnwindSafe, sync::LazyLock, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};
use tokio::{task::JoinSet, time::Instant};
use tracing::{debug, warn};

use crate::{
    ApiError, Pass, Process, Queue,
    futility::{Round, Streaks},
    leader::Leadership,
    log, metrics,
    queue::{Outcome, Priority, QueueKey},
    text::one_line,
    watch::PendingWrite,
};

/// How long a key waits to see its own writes. Past that the watch is broken, or will never report
/// them; the next plan's writes are conditional, so a stale one fails.
const OBSERVATION_DEADLINE: Duration = Duration::from_secs(30);
/// A write that is unreported, or a key that conflicts, for this long has the watches check their caches.
const DOUBT_AFTER: Duration = Duration::from_secs(5);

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

/// Brings one key at a time to what it should be.
pub trait Reconciler: Send + Sync + 'static {
    /// What is reconciled.
    type Key: QueueKey;

    /// Every key, for the sweep that begins a term and for each resync.
    fn keys(&self) -> Vec<Self::Key>;

    /// Called when this process begins to lead: whatever it remembers of an earlier term is stale.
    fn begin_term(&self) {}

    /// Plans from the caches and writes through `pass`. May ask to run again after some time.
    /// An error is retried with backoff.
    fn reconcile(
        &self,
        key: &Self::Key,
        pass: &Pass,
    ) -> impl Future<Output = anyhow::Result<Option<Duration>>> + Send;
}

/// An error that only says that a cache lags. It is retried like a conflict, without a warning.
#[derive(Debug, thiserror::Error)]
#[error("the cache has not caught up with {0}")]
pub struct Stale(pub String);

/// How hard a reconciler is driven.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Keys in progress at once.
    pub workers: NonZeroUsize,
    /// Time between sweeps; zero for none but the first.
    pub resync: Duration,
}

pub(crate) struct Driver<R: Reconciler> {
    process: Process,
    queue: Queue<R::Key>,
    reconciler: R,
    pace: Pace,
    metrics: Metrics,
    streaks: Mutex<Streaks<R::Key>>,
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
    pub fn new(process: Process, queue: Queue<R::Key>, reconciler: R, pace: Pace) -> Self {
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
            process,
            queue,
            reconciler,
            pace,
            metrics,
            streaks: Mutex::new(Streaks::new(Instant::now())),
            conflicting: Mutex::default(),
        }
    }

    /// Works through term after term, until the process stops.
    pub async fn run(self) {
        while let Some(term) = self.process.next_term().await {
            self.queue.open();
            self.begin();
            let workers = (0..self.pace.workers.get())
                .map(|position| self.work(self.lines_of(position), &term));
            tokio::select! {
                _ = futures::future::join_all(workers) => {}
                _ = futures::future::join3(self.queue.run_timers(), self.resync(), self.follow_rewinds()) => {}
            }
            self.queue.close();
        }
    }

    fn begin(&self) {
        self.conflicting.lock().clear();
        self.reconciler.begin_term();
        self.queue.sweep(self.reconciler.keys());
    }

    /// Once revisions have gone back, what a reconciler remembers is as stale as after another's term.
    async fn follow_rewinds(&self) {
        let mut rewinds = self.process.api().watches().rewinds.subscribe();
        while rewinds.changed().await.is_ok() {
            self.begin();
        }
    }

    /// At least half of the workers take only fresh keys, so a sweep full of slow writes holds none up.
    /// One looks at the sweep first, so that endless fresh keys do not hold the sweep up either.
    fn lines_of(&self, position: usize) -> &'static [Priority] {
        match (position, self.pace.workers.get()) {
            (0, 2..) => &[Priority::Sweep, Priority::Fresh],
            (_, workers) if position < (workers / 2).max(1) => &[Priority::Fresh, Priority::Sweep],
            _ => &[Priority::Fresh],
        }
    }

    async fn resync(&self) {
        while !self.pace.resync.is_zero() {
            tokio::time::sleep(self.pace.resync).await;
            self.queue.sweep(self.reconciler.keys());
        }
    }

    async fn work(&self, lines: &[Priority], term: &Leadership) {
        let mut resting = JoinSet::new();
        let over = term.over();
        tokio::pin!(over);
        loop {
            let key = tokio::select! {
                biased;
                () = &mut over => return,
                key = self.queue.take(lines) => key,
            };
            let is_suspect = self.streaks.lock().is_suspect(&key, Instant::now());
            let pass = self.process.pass(term).naming_other_writers(is_suspect);
            let outcome = self.reconcile(&key, &pass, term).await;
            let (pending, round) = pass.finish();
            let outcome = self.rest_if_futile(&key, &round).unwrap_or(outcome);
            if pending.is_empty() {
                self.queue.finish(key, outcome);
                // A reconcile that writes nothing never waits, and a sweep of them would starve the watches.
                tokio::task::yield_now().await;
            } else {
                // Hold the key until the caches have our writes, or the next plan would repeat them. Wait in a
                // task, so that the worker is free.
                let queue = self.queue.clone();
                let api = self.process.api().clone();
                resting.spawn(async move {
                    if !are_observed(&pending, &api).await {
                        warn!(queue = queue.name(), %key, "the watch has not reported our own write");
                    }
                    queue.finish(key, outcome);
                });
            }
            while resting.try_join_next().is_some() {}
        }
    }

    fn rest_if_futile(&self, key: &R::Key, round: &Round) -> Option<Outcome> {
        let pause = self.streaks.lock().note(key, round, Instant::now())?;
        self.metrics.futile.inc();
        if let Some(count) = log::admit(&format!("futile {} {key}", self.queue.name())) {
            let why = round.altered.as_ref().unwrap_or(&round.description);
            warn!(queue = self.queue.name(), %key, "slowing down, since writing does not help: {}{count}", one_line(why));
        }
        Some(Outcome::Rest(pause))
    }

    async fn reconcile(&self, key: &R::Key, pass: &Pass, term: &Leadership) -> Outcome {
        let started = Instant::now();
        // Fenced as a whole, so that a read which began under this leadership cannot inform the next.
        let work = term.fence(async { self.reconciler.reconcile(key, pass).await });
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
                self.metrics.avoided.inc_by((!pass.wrote()).into());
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
            if since.elapsed() >= DOUBT_AFTER {
                self.process.api().watches().doubts.send_replace(());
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
    if tokio::time::timeout(DOUBT_AFTER, all()).await.is_ok() {
        return true;
    }
    api.watches().doubts.send_replace(());
    tokio::time::timeout(OBSERVATION_DEADLINE.saturating_sub(DOUBT_AFTER), all())
        .await
        .is_ok()
}
