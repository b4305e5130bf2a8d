//! Which volumes must detach from a Node before its host goes.

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::PersistentVolume, storage::v1::VolumeAttachment};
use kube::ResourceExt;
use trimtab_common::Key;

use super::drain::{DrainAction, PodOnNode};
use crate::model::Node;

/// The names of the volumes that are attached to `node`. An attachment that has failed holds nothing.
pub fn attached(node: &Node, attachments: Vec<VolumeAttachment>) -> BTreeSet<String> {
    let is_attached = |it: &VolumeAttachment| {
        it.spec.node_name == node.metadata.name
            && it.status.as_ref().is_some_and(|status| status.attached)
    };
    let by_attachment = attachments
        .into_iter()
        .filter(is_attached)
        .filter_map(|it| it.spec.source.persistent_volume_name.or(it.metadata.name));
    by_attachment
        .chain(
            node.status
                .volumes_attached
                .iter()
                .map(|volume| volume.name.clone()),
        )
        .collect()
}

/// The claims of the Pods that stay through the drain, whose volumes will never detach.
pub fn claims_of_skipped_pods(pods_on_node: &[PodOnNode]) -> BTreeSet<Key> {
    let mut claims = BTreeSet::new();
    for PodOnNode { pod, .. } in pods_on_node
        .iter()
        .filter(|it| it.action == DrainAction::Skip)
    {
        let volumes = pod
            .spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten());
        let own = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.extend(own.map(|claim| Key::of(pod).sibling(&claim.claim_name)));
    }
    claims
}

/// Takes the volumes of `claims` out of `attached`, under both names that they go by.
pub fn spare(
    attached: &mut BTreeSet<String>,
    claims: &BTreeSet<Key>,
    volumes: &[PersistentVolume],
) {
    for volume in volumes {
        let Some(spec) = &volume.spec else { continue };
        let claim = spec
            .claim_ref
            .as_ref()
            .and_then(|it| Some(Key::new(it.namespace.as_deref()?, it.name.as_deref()?)));
        if claim.is_some_and(|claim| claims.contains(&claim)) {
            attached.remove(&volume.name_any());
            if let Some(csi) = &spec.csi {
                attached.remove(&format!(
                    "kubernetes.io/csi/{}^{}",
                    csi.driver, csi.volume_handle
                ));
            }
        }
    }
}
