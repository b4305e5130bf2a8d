//! From an object as it is and as it should be to the writes in between: Nodes and providers' objects too.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
pub use trimtab_cluster_api::writes::*;
use trimtab_common::{Collection, Key, Write};

use crate::model::{
    Node, Reference,
    json::{difference, pruned},
};

pub fn patch_node(old: &Node, new: &Node, reason: &str) -> Option<Write> {
    if old == new {
        return None;
    }
    let patch = difference(&pruned(old), &pruned(new))?;
    Some(Write::patch(
        &Collection::of::<core::Node>(),
        &Key::global(&old.metadata.name),
        &old.metadata.resource_version,
        patch,
        reason,
    ))
}

/// The metadata of a provider's object, as it is and as it should be.
pub struct MetadataEdit {
    pub reference: Reference,
    pub old: ObjectMeta,
    pub new: ObjectMeta,
}
