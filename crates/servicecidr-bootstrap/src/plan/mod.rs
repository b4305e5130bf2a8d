//! The rules. No client, no clock.

pub mod bootstrap;
pub mod growth;
pub mod life_cycle;
pub mod spans;
pub mod usage;
