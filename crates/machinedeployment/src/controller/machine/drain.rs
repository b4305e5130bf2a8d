//! Drains a Node, and waits for its volumes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, PersistentVolume, Pod},
    storage::v1::VolumeAttachment,
};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab_common::{Api, ApiError, Collection, Key, Write, Writer, write::Body};

use crate::{
    model::{MachineDrainRule, Node, owners},
    plan::{
        machine::{drain, drain::PodOnNode, volumes},
        writes::patch_node,
    },
};

/// A workload cluster's Pods and volumes are not watched, so a stage that waits for them looks again.
pub const POLL: Duration = Duration::from_secs(1);
/// For what takes longer to change: a refused eviction, a cluster that did not answer, a provider's deletion.
pub const SLOW_POLL: Duration = Duration::from_secs(5);

/// Why a stage is not over.
pub struct Wait {
    pub message: String,
    /// When to look again, unless a watch will tell.
    pub requeue_after: Option<Duration>,
}

impl Wait {
    pub fn after(requeue_after: Duration, message: String) -> Self {
        Self {
            message,
            requeue_after: Some(requeue_after),
        }
    }
}

async fn pods_on_node(
    api: &Api,
    node: &Node,
    rules: &[Arc<MachineDrainRule>],
) -> Result<Vec<PodOnNode>, ApiError> {
    let namespaces: Vec<Namespace> = if rules.is_empty() {
        Vec::new()
    } else {
        api.list(&Collection::of::<Namespace>()).await?
    };
    let mut pods_on_node = Vec::new();
    for pod in api
        .list::<Pod>(&Collection::of::<Pod>().with_field("spec.nodeName", &node.metadata.name))
        .await?
    {
        let daemon_sets = Collection::of::<DaemonSet>().within(&Key::of(&pod).namespace);
        let has_daemon_set = match owners::controller(&pod.metadata) {
            Some(owner) if owner.kind == "DaemonSet" => api
                .get::<IgnoredAny>(&daemon_sets, &owner.name)
                .await?
                .is_some(),
            _ => false,
        };
        let namespace = namespaces
            .iter()
            .find(|it| it.metadata.name == pod.metadata.namespace);
        let labels = namespace.map(|it| it.labels().clone()).unwrap_or_default();
        let action = drain::action(&pod, has_daemon_set, &labels, rules);
        pods_on_node.push(PodOnNode { pod, action });
    }
    Ok(pods_on_node)
}

pub async fn drain(
    api: &Api,
    node: &Node,
    rules: &[Arc<MachineDrainRule>],
    writer: &Writer,
) -> Result<Option<Wait>, ApiError> {
    let mut cordoned = node.clone();
    cordoned.spec.unschedulable = Some(true);
    if let Some(write) = patch_node(node, &cordoned, "cordoning it for a drain") {
        writer.write_to(api, write).await?;
    }
    for batch in drain::batches(node, pods_on_node(api, node, rules).await?) {
        let mut remaining = Vec::new();
        let mut refusal = None;
        for entry in &batch {
            let key = Key::of(&entry.pod);
            if entry.needs_eviction() {
                match writer.write_to(api, eviction(&entry.pod, node)).await {
                    Err(error) if error.is_not_found() => continue,
                    // Another Pod has taken its name, and the next look finds out where that one is.
                    Err(error) if error.is_conflict() => {}
                    Err(error) if error.code().is_some() => {
                        refusal.get_or_insert(format!("Pod {key} cannot be evicted: {error}"));
                    }
                    outcome => outcome?,
                }
            }
            remaining.push(key);
        }
        if let Some(why) = refusal {
            return Ok(Some(Wait::after(SLOW_POLL, why)));
        }
        if let Some(first) = remaining.first() {
            return Ok(Some(Wait::after(
                POLL,
                format!(
                    "waiting for {} Pods to go, such as {first}",
                    remaining.len()
                ),
            )));
        }
    }
    Ok(None)
}

fn eviction(pod: &Pod, node: &Node) -> Write {
    let key = Key::of(pod);
    let options = json!({ "gracePeriodSeconds": drain::grace_period(node), "preconditions": { "uid": pod.uid() } });
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": key, "deleteOptions": options });
    Write::create(
        &Collection::of::<Pod>(),
        &key,
        Body::Json(eviction),
        format!("draining {}", node.metadata.name),
    )
    .subresource("eviction")
}

pub async fn wait_for_volumes(
    api: &Api,
    node: &Node,
    rules: &[Arc<MachineDrainRule>],
) -> Result<Option<Wait>, ApiError> {
    if node.is_unreachable() {
        return Ok(None);
    }
    let mut attached =
        volumes::attached(node, api.list(&Collection::of::<VolumeAttachment>()).await?);
    if attached.is_empty() {
        return Ok(None);
    }
    let claims = volumes::claims_of_skipped_pods(&pods_on_node(api, node, rules).await?);
    if !claims.is_empty() {
        volumes::spare(
            &mut attached,
            &claims,
            &api.list(&Collection::of::<PersistentVolume>()).await?,
        );
    }
    let count = attached.len();
    Ok(attached.first().map(|first| {
        Wait::after(
            POLL,
            format!("waiting for {count} volumes to detach, such as {first}"),
        )
    }))
}
