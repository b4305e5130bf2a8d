//! What a leader says of itself on its Lease, for `status` to read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) const ANNOTATION: &str = "trimtab.dev/leader-state";

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct LeaderState {
    /// The flags that decide what it keeps.
    pub mode: Option<String>,
    /// Why upstream counts as running too.
    pub upstream: Option<String>,
}

impl LeaderState {
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(ANNOTATION)?).ok()
    }
}
