//! A ConfigMap or a Secret that a resource set names.

use tokio_util::task::AbortOnDropHandle;

use crate::plan::resource_set::content::Lookup;

/// One resource is watched by its name, so that no other Secret of the cluster is ever read.
pub struct ResourceWatch {
    pub lookup: Lookup,
    pub _task: AbortOnDropHandle<Option<()>>,
}
