//! What all of Trimtab's controllers need, and no controller's knowledge.
//!
//! Data goes one way:
//!
//! ```text
//! watch::Source ─▶ Cache ─▶ Queue ─▶ Reconciler (plans) ─▶ Pass::write ─▶ Api
//!       ▲                                                                  │
//!       └────────── a key rests until its own writes come back ────────────┘
//! ```
//!
//! [`process::serve`] starts and stops all of it.

mod backoff;
pub mod cache;
pub mod cli;
pub mod client;
pub mod conditions;
pub mod connection;
pub mod events;
mod futility;
pub mod health;
pub mod leader;
mod log;
pub mod metrics;
pub mod names;
pub mod permissions;
pub mod process;
pub mod proto;
pub mod queue;
pub mod reconciler;
#[cfg(test)]
mod schedule;
mod server;
pub mod table;
pub mod text;
pub mod watch;
pub mod write;

pub use cache::{Cache, Delta};
pub use client::{Api, ApiError, Collection};
pub use process::Process;
pub use queue::Queue;
pub use reconciler::Reconciler;
pub use text::{Key, Text};
pub use write::{Pass, Write};
