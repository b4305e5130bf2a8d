//! The running controller.

mod bootstrap;
mod key;
mod metrics;
mod pools;
mod ranges;
mod reconciler;
mod start;
mod state;

pub use self::start::set_up;
