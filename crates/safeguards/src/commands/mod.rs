//! What the `rollout` and `status` subcommands need of the safeguards.

mod cluster;
mod guarded;
mod rows;
mod statuses;

pub use self::{cluster::GuardedCluster, guarded::Guarded, rows::Row, statuses::policy_statuses};
