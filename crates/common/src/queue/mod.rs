//! Keys that wait for a reconcile: fresh work before sweeps, a key at most once, backoff per key.

mod metrics;
mod work_queue;

pub(crate) use self::work_queue::{Outcome, Priority};
pub use self::work_queue::{Queue, QueueKey};
