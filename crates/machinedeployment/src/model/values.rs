//! What all the kinds share.

use std::collections::BTreeMap;

/// The version of Cluster API's kinds that Trimtab reads and writes.
pub const VERSION: &str = "v1beta2";

pub type Map = BTreeMap<String, String>;

/// Fields of a newer Cluster API, carried from a template down to its Machines.
pub type Unknown = BTreeMap<String, serde_json::Value>;

/// The version of Cluster API's contract that a provider's CRD claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1Beta1,
    V1Beta2,
}
