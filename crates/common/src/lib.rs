//! What all of Trimtab's controllers need, and no controller's knowledge.
//!
//! Data goes one way:
//!
//! ```text
//! watch::Source ─▶ Cache ─▶ Queue ─▶ Reconciler (plans) ─▶ Writer ─▶ Api
//!       ▲                                                             │
//!       └──── a key is held until the watch has shown its writes ─────┘
//! ```
//!
//! [`process::serve`] starts and stops all of it.

mod backoff;
pub mod cache;
pub mod cli;
pub mod client;
pub mod command;
pub mod conditions;
pub mod connection;
pub mod events;
mod files;
pub mod fuzzing;
pub mod health;
pub mod hosts;
pub mod leader;
pub mod log;
pub mod manifests;
pub mod metrics;
pub mod names;
pub mod permissions;
pub mod probe;
pub mod process;
pub mod proto;
pub mod queue;
pub mod reconciler;
#[cfg(test)]
mod schedule;
pub mod table;
pub mod text;
pub mod upstream;
pub mod watch;
pub mod write;

pub use crate::{
    cache::{Cache, Delta},
    client::{Api, ApiError, Collection},
    leader::Role,
    process::Process,
    queue::Queue,
    reconciler::Reconciler,
    text::{Key, Text},
    write::{Write, Writer},
};
