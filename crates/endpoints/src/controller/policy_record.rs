//! What the leader keeps for each policy, between reconciles.

use foldhash::HashMap;
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{Text, hosts::Host, process::WatchHandle};

use crate::{
    model::policy::Policy,
    plan::policy::{CheckJob, observed::Observed, status::Report},
};

pub type Task = AbortOnDropHandle<Option<()>>;

/// Dropping it ends its watches, lookups and checks.
#[derive(Default)]
pub struct PolicyRecord {
    pub observed: Observed,
    pub lease_watches: HashMap<Text, WatchHandle>,
    pub lookups: HashMap<Host, Task>,
    pub checks: Vec<(CheckJob, Task)>,
    /// The slices have the present routing. Until then the Endpoints does not follow it.
    pub is_published: bool,
    /// What the status should say.
    pub report: Option<Report>,
}

impl PolicyRecord {
    pub fn new(policy: &Policy) -> Self {
        Self {
            observed: Observed::restore(policy),
            ..Self::default()
        }
    }
}
