//! How a Machine's reconcile reaches its Node.

use std::sync::Arc;

use tokio::sync::Semaphore;
use trimtab_common::Api;

use crate::plan::machine::NodeLookup;

/// The Machine's place in its workload cluster.
pub struct NodeAccess {
    pub api: anyhow::Result<Api>,
    pub node: NodeLookup,
    /// Limits the reconciles that talk to one workload cluster at once, so that a silent one cannot tie up every worker.
    pub permits: Arc<Semaphore>,
}
