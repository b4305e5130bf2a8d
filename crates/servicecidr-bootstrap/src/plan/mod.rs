//! The rules. No client, no clock.

pub mod bootstrap;
pub mod growth;
pub mod life_cycle;
pub mod pool_status;
pub mod usage;
