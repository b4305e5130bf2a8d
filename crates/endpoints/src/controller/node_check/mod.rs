//! Runs `--node-check`. A standby does too, so that it knows what to publish when the leader's own Node dies.

mod checker;
mod prober;
mod record;
mod start;

pub use self::start::start;
