//! List, then watch, for ever.
//!
//! This yields kube-runtime's [`Event`]s but is not its `watcher`, which reads only JSON, holds a page
//! of whole objects, hides how far it has got, and cannot be moved to another server.
//!
//! `machine` decides each step and says whether the cache can be trusted, `driver` times the steps, and `session`
//! sends them.

mod audit;
mod driver;
mod machine;
mod progress;
mod session;
#[cfg(test)]
mod simulation;
mod source;
mod wire;

pub use kube::runtime::watcher::Event;

#[cfg(fuzzing)]
pub use self::wire::read_frames;
pub(crate) use self::{
    machine::Liveness,
    progress::{PendingWrite, Watches},
    wire::Encoding,
};
pub use self::{
    machine::WatchStatus,
    progress::{Revision, Unreadable},
    source::Source,
};
