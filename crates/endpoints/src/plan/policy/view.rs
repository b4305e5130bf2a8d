//! All that a policy's decision is made from.

use tokio::time::Instant;

use super::observed::Observed;
use crate::model::{Cluster, Service};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub service: &'a Service,
    pub observed: &'a Observed,
    pub now: Now,
}

/// One moment, on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    /// For comparison with the times in objects.
    pub wall: jiff::Timestamp,
}
