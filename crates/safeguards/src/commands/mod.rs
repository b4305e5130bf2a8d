//! What the subcommands need of the safeguards. None of it needs a running controller.

mod guarded;
mod statuses;

pub use self::{guarded::Guarded, statuses::policy_statuses};
