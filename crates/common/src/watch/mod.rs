//! List, then watch, for ever.
//!
//! This yields kube-runtime's [`Event`]s but is not its `watcher`, which reads only JSON, holds a page
//! of whole objects, hides how far it has got, and cannot be moved to another server.
//!
//! `state` decides each step and says whether the cache can be trusted, `driver` times the steps, and `session`
//! sends them.

mod audit;
mod driver;
mod session;
#[cfg(test)]
mod simulation;
mod source;
mod state;
mod wire;

pub use kube::runtime::watcher::Event;

pub use self::session::follow;
pub(crate) use self::{
    session::run,
    state::Liveness,
    wire::{Encoding, read_body},
};
pub use self::{source::Source, state::WatchStatus};
pub(crate) use crate::client::progress::PendingWrite;
pub use crate::client::progress::{Revision, Unreadable};
