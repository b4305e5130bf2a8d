//! The running controller: watches that fill the [`Cluster`] and say which Services to look at.

mod confirm;
mod controller_state;
mod in_use;
mod metrics;
mod node_check;
mod policy;
mod policy_record;
mod reconciler;
mod start;
mod state;
mod thread;
mod unkept;
mod write;

pub use self::start::{Config, set_up};
