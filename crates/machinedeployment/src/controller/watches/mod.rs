//! What fills the caches, and which keys each change enqueues.

pub mod freshness;
pub mod handlers;
pub mod manager;
pub mod providers;
pub mod resources;
pub mod workloads;
