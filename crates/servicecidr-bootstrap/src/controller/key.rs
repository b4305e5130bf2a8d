//! What the queue holds.

use std::fmt;

use trimtab_common::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReconcileKey {
    Default,
    Namespaces,
    /// One ServiceCIDR's life cycle.
    Range(Text),
    /// All pools together, so that no two take the same block.
    Growth,
    /// One pool's status.
    Pool(Text),
}

impl fmt::Display for ReconcileKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(name) => write!(f, "ServiceCIDR/{name}"),
            Self::Pool(name) => write!(f, "ServiceCIDRPool/{name}"),
            other => fmt::Debug::fmt(other, f),
        }
    }
}
