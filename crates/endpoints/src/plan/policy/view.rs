//! All that one version of a policy is evaluated from.

use tokio::time::Instant;

use super::{observed::Observed, published::Published};
use crate::model::{Cluster, Service, policy::Rules};

#[derive(Clone, Copy)]
pub struct View<'a, 'b> {
    pub cluster: &'a Cluster,
    /// As it counts under a policy.
    pub service: &'b Service,
    /// The Service itself sets `publishNotReadyAddresses`.
    pub publishes_unready: bool,
    pub published: &'b Published<'a>,
    pub observed: &'b Observed,
    pub now: Now,
    /// The rules are not in force yet, so what is published proves nothing about them.
    pub is_trial: bool,
    /// The rules that are in force.
    pub last_good: Option<&'b Rules>,
    pub last_resort: LastResort,
}

/// Which Pods may serve that are avoided while anything else can. Each includes the one before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum LastResort {
    None,
    DrainedPods,
    SilentNodes,
}

/// One moment, on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    /// For comparison with the times in objects.
    pub wall: jiff::Timestamp,
}

impl Now {
    /// For the callers of the rules, which themselves read no clock.
    pub fn read() -> Self {
        Self {
            instant: Instant::now(),
            wall: jiff::Timestamp::now(),
        }
    }
}

pub(super) fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
