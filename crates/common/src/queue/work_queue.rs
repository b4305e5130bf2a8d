//! The queue itself.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::metrics::Metrics;
use crate::backoff::Backoff;

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(5);

pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What a queue can hold.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for K {}

/// Why a key waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A look at everything, which mostly finds nothing to do.
    Sweep,
    /// Something changed.
    Fresh,
}

/// How a reconcile ended, as far as its key's next turn goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    /// Nothing until the next event, or until the given time has passed.
    Done(Option<Duration>),
    /// Its writes are futile, so not even an event counts until this time has passed.
    Throttled(Duration),
    /// Try again with backoff. The server may have named a time before which not even an event counts.
    Failed { retry_after: Option<Duration> },
}

/// A work queue. While the process does not lead it is closed and drops what it is given, since every
/// new leader begins with a sweep.
pub struct Queue<K>(Arc<Shared<K>>);

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<K> {
    name: &'static str,
    state: Mutex<Option<State<K>>>,
    work: Notify,
    timer_moved: Notify,
    metrics: Metrics,
}

struct State<K> {
    entries: HashMap<K, Entry>,
    /// A FIFO for each priority. A key whose priority was raised stays in the lower one too, and is skipped there.
    by_priority: [VecDeque<K>; 2],
    timers: BTreeMap<Timer, K>,
    timers_made: u64,
}

type Timer = (Instant, u64);

#[derive(Default)]
struct Entry {
    waiting: Option<(Priority, Instant)>,
    running_since: Option<Instant>,
    timer: Option<Timer>,
    /// The priority at which the timer enqueues it.
    timer_priority: Option<Priority>,
    /// The priority at which it was last taken.
    taken_from: Option<Priority>,
    held_until: Option<Instant>,
    backoff: Option<Box<Backoff>>,
}

impl<K: QueueKey> Queue<K> {
    /// A closed queue. `name` labels its metrics.
    pub fn new(name: &'static str) -> Self {
        Self(Arc::new(Shared {
            name,
            state: Mutex::new(None),
            work: Notify::new(),
            timer_moved: Notify::new(),
            metrics: Metrics::new(name),
        }))
    }

    /// Whether keys are being taken. A watch handler can spare itself the search for keys when not.
    pub fn is_open(&self) -> bool {
        self.0.state.lock().is_some()
    }

    /// Asks for a reconcile of `key`, ahead of any sweep.
    pub fn add(&self, key: K) {
        self.with_state(|state| self.enqueue(state, key, Priority::Fresh));
    }

    /// Asks for a reconcile of `key` within `delay`. Further requests never postpone it.
    pub fn add_after(&self, key: K, delay: Duration) {
        if delay.is_zero() {
            self.add(key);
        } else {
            self.with_state(|state| {
                self.schedule(state, key, Instant::now() + delay, Priority::Fresh);
            });
        }
    }

    /// Asks for a reconcile of each key, behind all fresh work.
    pub fn sweep(&self, keys: impl IntoIterator<Item = K>) {
        self.with_state(|state| {
            keys.into_iter()
                .for_each(|key| self.enqueue(state, key, Priority::Sweep));
        });
    }

    pub(crate) fn name(&self) -> &'static str {
        self.0.name
    }

    pub(crate) fn open(&self) {
        *self.0.state.lock() = Some(State {
            entries: HashMap::default(),
            by_priority: Default::default(),
            timers: BTreeMap::new(),
            timers_made: 0,
        });
    }

    pub(crate) fn close(&self) {
        *self.0.state.lock() = None;
        self.0.metrics.depth.set(0);
        self.0.metrics.observe_running(std::iter::empty());
    }

    /// Waits for a key, looking at the priorities in the order given. The key is the caller's until `finish`.
    pub(crate) async fn take(&self, order: &[Priority]) -> K {
        loop {
            let woken = self.0.work.notified();
            let taken = self
                .with_state(|state| order.iter().find_map(|&priority| self.pop(state, priority)));
            match taken.flatten() {
                Some(key) => return key,
                None => woken.await,
            }
        }
    }

    /// Gives a taken key back. If it was asked for meanwhile, it is enqueued again, at the back.
    pub(crate) fn finish(&self, key: K, outcome: Outcome) {
        self.with_state(|state| {
            let Some(entry) = state.entries.get_mut(&key) else {
                return;
            };
            let now = Instant::now();
            if let Some(since) = entry.running_since.take() {
                self.0.metrics.work.observe((now - since).as_secs_f64());
            }
            let mut next_priority = Priority::Fresh;
            let (delay, hold) = match outcome {
                Outcome::Done(again) => {
                    entry.backoff = None;
                    (again, None)
                }
                Outcome::Throttled(pause) => (Some(pause), Some(pause)),
                Outcome::Failed { retry_after } => {
                    self.0.metrics.retries.inc();
                    // A sweep full of keys that fail must not come back as fresh work.
                    next_priority = entry
                        .waiting
                        .map(|(waiting, _)| waiting)
                        .max(entry.taken_from)
                        .unwrap_or(next_priority);
                    let backoff = entry
                        .backoff
                        .get_or_insert_with(|| Box::new(Backoff::new(FIRST_RETRY, LONGEST_RETRY)))
                        .next();
                    (
                        Some(backoff.max(retry_after.unwrap_or_default())),
                        retry_after,
                    )
                }
            };
            entry.held_until = hold.map(|pause| now + pause);
            if hold.is_some() && entry.waiting.take().is_some() {
                self.0.metrics.depth.dec();
            }
            if let Some((priority, _)) = entry.waiting {
                state.by_priority[priority as usize].push_back(key);
                self.0.work.notify_waiters();
            } else if let Some(delay) = delay {
                self.schedule(state, key, now + delay, next_priority);
            } else if entry.timer.is_none() {
                state.entries.remove(&key);
            }
        });
    }

    /// Enqueues the keys whose timers have expired, for ever.
    pub(crate) async fn run_timers(&self) {
        const METRICS_PERIOD: Duration = Duration::from_secs(5);
        let mut metrics_due = Instant::now();
        loop {
            let moved = self.0.timer_moved.notified();
            let now = Instant::now();
            let next = self.with_state(|state| {
                while let Some(due) = state
                    .timers
                    .first_entry()
                    .filter(|timer| timer.key().0 <= now)
                {
                    let key = due.remove();
                    let entry = state.entries.entry(key.clone()).or_default();
                    entry.timer = None;
                    let next_priority = entry.timer_priority.take().unwrap_or(Priority::Fresh);
                    self.enqueue(state, key, next_priority);
                }
                if metrics_due <= now {
                    self.0
                        .metrics
                        .observe_running(state.entries.values().filter_map(|e| e.running_since));
                    metrics_due = now + METRICS_PERIOD;
                }
                state
                    .timers
                    .first_key_value()
                    .map_or(metrics_due, |(timer, _)| timer.0.min(metrics_due))
            });
            let _ = tokio::time::timeout_at(next.unwrap_or(now + METRICS_PERIOD), moved).await;
        }
    }

    fn with_state<R>(&self, change: impl FnOnce(&mut State<K>) -> R) -> Option<R> {
        self.0.state.lock().as_mut().map(change)
    }

    fn enqueue(&self, state: &mut State<K>, key: K, priority: Priority) {
        let now = Instant::now();
        let entry = state.entries.entry(key.clone()).or_default();
        if let Some(until) = entry.held_until.filter(|&until| until > now) {
            return self.schedule(state, key, until, priority);
        }
        match entry.waiting {
            Some((waiting, _)) if waiting >= priority => return,
            Some(_) => {}
            None => {
                self.0.metrics.adds.inc();
                self.0.metrics.depth.inc();
            }
        }
        entry.waiting = Some((priority, now));
        if entry.running_since.is_none() {
            state.by_priority[priority as usize].push_back(key);
            self.0.work.notify_waiters();
        }
    }

    fn schedule(&self, state: &mut State<K>, key: K, at: Instant, next_priority: Priority) {
        let entry = state.entries.entry(key.clone()).or_default();
        entry.timer_priority = entry.timer_priority.max(Some(next_priority));
        if entry.timer.is_some_and(|(earlier, _)| earlier <= at) {
            return;
        }
        state.timers_made += 1;
        if let Some(later) = entry.timer.replace((at, state.timers_made)) {
            state.timers.remove(&later);
        }
        state.timers.insert((at, state.timers_made), key);
        self.0.timer_moved.notify_waiters();
    }

    fn pop(&self, state: &mut State<K>, priority: Priority) -> Option<K> {
        while let Some(key) = state.by_priority[priority as usize].pop_front() {
            let Some(entry) = state
                .entries
                .get_mut(&key)
                .filter(|e| e.running_since.is_none())
            else {
                continue;
            };
            let Some((_, since)) = entry.waiting.take_if(|(waiting, _)| *waiting == priority)
            else {
                continue;
            };
            // This reconcile sees everything that the timer was for, and asks again if it needs to.
            if let Some(timer) = entry.timer.take() {
                state.timers.remove(&timer);
            }
            entry.timer_priority = None;
            entry.taken_from = Some(priority);
            entry.running_since = Some(Instant::now());
            self.0.metrics.depth.dec();
            self.0.metrics.wait.observe(since.elapsed().as_secs_f64());
            return Some(key);
        }
        None
    }
}

#[cfg(test)]
mod tests;
