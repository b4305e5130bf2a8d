//! A provider's kind that is being watched.

use trimtab_common::{Cache, Collection, Text, process::WatchHandle};

use crate::model::External;

/// A kind that is being watched.
pub struct Provider {
    pub collection: Collection,
    /// Indexed by the UIDs of the sets that own them.
    pub objects: Cache<External, Text>,
    pub watch: WatchHandle,
}
