//! Chooses among the API servers: the most preferred one that answers.

mod choice;
mod driver;
#[cfg(test)]
mod simulation;

pub(super) use self::driver::{Failover, Servers};
