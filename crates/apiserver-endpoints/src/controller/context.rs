//! What the watches, the checks and the reconciler share.

use std::sync::Arc;

use parking_lot::Mutex;
use trimtab_common::{
    Key, Process, Queue,
    watch::{Event, Source},
};

use super::{key::ReconcileKey, state::State};
use crate::{NAME, model::mode::Mode};

/// What the watches, the checks and the reconciler share.
#[derive(Clone)]
pub(super) struct Context {
    pub process: Process,
    pub mode: Arc<Mode>,
    pub queue: Queue<ReconcileKey>,
    pub state: Arc<Mutex<State>>,
}

impl Context {
    /// Feeds `source` to `handle`, which says what is now due.
    pub fn watch<T: Send + 'static>(
        &self,
        source: Source<T>,
        handle: fn(&mut State, Event<T>) -> &'static [ReconcileKey],
    ) {
        let queue = self.queue.clone();
        self.process
            .watch(source, &self.state, move |state, event| {
                handle(state, event).iter().for_each(|&key| queue.add(key));
            });
    }

    /// One for each process, since servers may share an address.
    pub fn own_lease(&self) -> Key {
        let suffix = self
            .process
            .identity()
            .rsplit('_')
            .next()
            .unwrap_or_default();
        Key::new(self.process.lease_namespace(), &format!("{NAME}-{suffix}"))
    }
}
