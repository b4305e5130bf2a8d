//! What the watches and the reconcilers share.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use trimtab_common::Process;

use super::{save::HeldWrites, settings::Settings, state::State};
use crate::plan::standing::Claim;

#[derive(Clone)]
pub struct Context(Arc<Shared>);

pub struct Shared {
    pub process: Process,
    pub settings: Settings,
    pub state: Arc<Mutex<State>>,
    pub held: Mutex<HeldWrites>,
    /// The number of doubts at which the caches were last known to hold every write.
    pub proven: tokio::sync::Mutex<u64>,
}

impl Context {
    pub fn new(process: &Process, settings: Settings) -> Self {
        let claim = Claim {
            filter: settings.watch_filter.clone(),
            beside_manager: false,
        };
        Self(Arc::new(Shared {
            process: process.clone(),
            settings,
            state: Arc::new(Mutex::new(State::new(claim))),
            held: Mutex::default(),
            proven: tokio::sync::Mutex::default(),
        }))
    }
}

impl Deref for Context {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
