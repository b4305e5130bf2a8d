//! A ControllerRevision of a deployment's history.

use k8s_openapi::api::apps::v1::ControllerRevision;
use trimtab_cluster_api::owners;
use trimtab_common::{Key, Text};

/// Kept as JSON, which takes a sixth of the memory. A deployment has up to a dozen, and they are seldom read.
pub struct Revision {
    pub key: Key,
    /// The UID of its deployment.
    pub owner: Text,
    json: Box<str>,
}

impl From<ControllerRevision> for Revision {
    fn from(mut stored: ControllerRevision) -> Self {
        stored.metadata.managed_fields = None;
        Self {
            key: Key::of(&stored),
            owner: owners::controller(&stored.metadata)
                .map_or("", |it| &it.uid)
                .into(),
            json: serde_json::json!(stored).to_string().into(),
        }
    }
}

impl Revision {
    pub fn read(&self) -> Option<ControllerRevision> {
        serde_json::from_str(&self.json).ok()
    }
}
