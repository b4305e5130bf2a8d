//! What a controller implements in order to be given keys from a queue.

use std::{num::NonZeroUsize, time::Duration};

use crate::{Writer, queue::QueueKey};

/// Brings one key at a time to what it should be.
pub trait Reconciler: Send + Sync + 'static {
    /// What is reconciled.
    type Key: QueueKey;

    /// Every key, for the sweep at the start of leadership and for each resync.
    fn keys(&self) -> Vec<Self::Key>;

    /// The keys that a standby has found work for, which come first when it stands in.
    fn unfinished(&self) -> Vec<Self::Key> {
        Vec::new()
    }

    /// Called when this process begins to lead, or to plan as a standby. Another process may have written since it last did, so whatever the
    /// reconciler remembers is stale.
    fn on_started_leading(&self) {}

    /// Plans from the caches and writes through `writer`. May ask to run again after some time.
    /// An error is retried with backoff.
    fn reconcile(
        &self,
        key: &Self::Key,
        writer: &Writer,
    ) -> impl Future<Output = anyhow::Result<Option<Duration>>> + Send;
}

/// An error that only says that a cache lags. It is retried like a conflict, without a warning.
#[derive(Debug, thiserror::Error)]
#[error("the cache has not caught up with {0}")]
pub struct Stale(pub String);

/// How many workers a reconciler has, and how often it looks at every key.
#[derive(Clone, Copy, Debug)]
pub struct WorkerOptions {
    /// Keys in progress at once.
    pub workers: NonZeroUsize,
    /// Time between sweeps; zero for none but the first.
    pub resync: Duration,
}
