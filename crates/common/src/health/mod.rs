//! Readiness, and the HTTP server that reports it beside the metrics.

mod checks;
pub(crate) mod server;
mod writes;

pub use self::checks::Check;
pub(crate) use self::{checks::Health, writes::WriteHealth};
