//! Workers that take keys from a queue and hand them to a controller, while this process leads.

use std::{num::NonZeroUsize, sync::LazyLock, time::Duration};

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};
use tokio::{task::JoinSet, time::Instant};
use tracing::{debug, warn};

use crate::{
    ApiError, Pass, Process, Queue,
    leader::Term,
    metrics,
    queue::{Outcome, Priority, QueueKey},
    text::one_line,
};

/// How long a key waits to see its own writes. Past that the watch is broken, or will never report
/// them; the next plan's writes are conditional, so a stale one fails.
const ECHO_DEADLINE: Duration = Duration::from_secs(30);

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
    /// Success, conflict, error.
    results: [IntCounter; 3],
    duration: Histogram,
    avoided: IntCounter,
}

impl<R: Reconciler> Driver<R> {
    pub fn new(process: Process, queue: Queue<R::Key>, reconciler: R, pace: Pace) -> Self {
        let name = queue.name();
        let results = ["success", "conflict", "error"]
            .map(|result| RECONCILES.with_label_values(&[name, result]));
        let (duration, avoided) = (
            DURATION.with_label_values(&[name]),
            AVOIDED.with_label_values(&[name]),
        );
        Self {
            process,
            queue,
            reconciler,
            pace,
            results,
            duration,
            avoided,
        }
    }

    /// Works through term after term, until the process stops.
    pub async fn run(self) {
        while let Some(term) = self.process.next_term().await {
            self.queue.open();
            self.reconciler.begin_term();
            self.queue.sweep(self.reconciler.keys());
            let workers = (0..self.pace.workers.get())
                .map(|position| self.work(self.lines_of(position), &term));
            tokio::select! {
                _ = futures::future::join_all(workers) => {}
                ((), ()) = futures::future::join(self.queue.run_timers(), self.resync()) => {}
            }
            self.queue.close();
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

    async fn work(&self, lines: &[Priority], term: &Term) {
        let mut resting = JoinSet::new();
        let over = term.over();
        tokio::pin!(over);
        loop {
            let key = tokio::select! {
                biased;
                () = &mut over => return,
                key = self.queue.take(lines) => key,
            };
            let pass = self.process.pass(term);
            let outcome = self.reconcile(&key, &pass).await;
            let echoes = pass.into_echoes();
            if echoes.is_empty() {
                self.queue.finish(key, outcome);
                // A reconcile that writes nothing never waits, and a sweep of them would starve the watches.
                tokio::task::yield_now().await;
            } else {
                // The key rests until the caches show its writes. The worker need not.
                let queue = self.queue.clone();
                resting.spawn(async move {
                    let heard = futures::future::join_all(echoes.iter().map(crate::watch::Echo::heard));
                    if tokio::time::timeout(ECHO_DEADLINE, heard).await.is_err() {
                        warn!(queue = queue.name(), %key, "the watch has not reported our own write");
                    }
                    queue.finish(key, outcome);
                });
            }
            while resting.try_join_next().is_some() {}
        }
    }

    async fn reconcile(&self, key: &R::Key, pass: &Pass) -> Outcome {
        let started = Instant::now();
        let result = self.reconciler.reconcile(key, pass).await;
        self.duration.observe(started.elapsed().as_secs_f64());
        let [successes, conflicts, errors] = &self.results;
        let error = match result {
            Ok(again) => {
                successes.inc();
                self.avoided.inc_by((!pass.wrote()).into());
                return Outcome::Done(again);
            }
            Err(error) => error,
        };
        let cause = error.downcast_ref::<ApiError>();
        let overtaken = |cause: &ApiError| {
            cause.is_conflict() || cause.is_not_found() || matches!(cause, ApiError::Deposed)
        };
        if error.is::<Stale>() || cause.is_some_and(overtaken) {
            conflicts.inc();
            debug!(queue = self.queue.name(), %key, "planning again: {}", one_line(&format!("{error:#}")));
        } else {
            errors.inc();
            warn!(queue = self.queue.name(), %key, "will retry: {}", one_line(&format!("{error:#}")));
        }
        Outcome::Failed {
            retry_after: cause.and_then(ApiError::retry_after),
        }
    }
}
