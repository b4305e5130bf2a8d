//! Takes a Machine through the stages of its deletion.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self as core, Namespace, PersistentVolume, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    ResourceExt,
    core::{ApiResource, GroupVersionKind},
};
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab_common::{
    Api, ApiError, Collection, Key, Pass, Write, conditions::Editor, watch::Source, write::Body,
};

use super::{
    Keeper,
    machine::{Site, patch_node},
    workloads::WHEN_BUSY,
};
use crate::{
    model::{Contract, External, Machine, Node, Reference, names, owners},
    plan::{
        drain::{self, Fate, Rule},
        machine::{Sighting, Stage, is_overdue},
    },
};

/// A workload cluster's Pods and volumes are not watched, so a stage that waits for them looks again.
const POLL: Duration = Duration::from_secs(1);
/// For an eviction that was refused, or a cluster that did not answer.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// Why a stage is not over, and when to look again unless a watch will tell.
struct Wait(String, Option<Duration>);

pub fn rule_source(namespace: &str) -> Source<Rule> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "cluster.x-k8s.io",
        "v1beta2",
        "MachineDrainRule",
    ));
    Source::json(Collection::dynamic(kind).within(namespace), |rule| rule).optional()
}

impl Keeper {
    /// Goes as far as it can, and notes in `machine` where that is. At the end the finalizer goes.
    pub(super) async fn delete_machine(
        &self,
        machine: &mut Machine,
        site: &Site,
        pass: &Pass,
    ) -> anyhow::Result<Option<Duration>> {
        // To go on now could skip the drain, or give up on a Node that was never asked about.
        if matches!(site.node, Sighting::Connecting) {
            return Ok(Some(POLL));
        }
        let (now, key) = (jiff::Timestamp::now(), Key::of(machine));
        let control_plane = site
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.spec.control_plane_ref.as_ref());
        let is_going = control_plane.is_some_and(|it| {
            self.state
                .lock()
                .external(&key, it)
                .is_ok_and(|it| it.metadata.deletion_timestamp.is_some())
        });
        let may_have_node =
            machine.node_name().is_some() || matches!(site.node, Sighting::Found(_));
        let tends_node = may_have_node
            && !is_going
            && site
                .cluster
                .as_deref()
                .is_some_and(|cluster| !owners::is_deleting(cluster));
        for stage in Stage::ALL {
            if !stage.enter(machine, tends_node, now) {
                continue;
            }
            let wait = match stage {
                Stage::PreDrainHook | Stage::PreTerminateHook => {
                    stage.hooks(machine).map(|hooks| Wait(hooks, None))
                }
                Stage::Infrastructure => {
                    self.delete_clone(machine, Some(&machine.spec.infrastructure_ref), pass)
                        .await?
                }
                Stage::Bootstrap => {
                    self.delete_clone(machine, machine.spec.bootstrap.config_ref.as_ref(), pass)
                        .await?
                }
                Stage::Drain | Stage::VolumeDetach | Stage::Node => {
                    let Ok(_permit) = site.permits.try_acquire() else {
                        return Ok(Some(WHEN_BUSY));
                    };
                    let outcome = self.work_on_node(stage, machine, site, pass).await;
                    let began = machine
                        .metadata
                        .deletion_timestamp
                        .as_ref()
                        .map_or(now, |time| time.0);
                    let gives_up = stage == Stage::Node
                        && is_overdue(began, machine.spec.deletion.node_deletion.or(Some(10)), now);
                    match outcome {
                        Err(error)
                            if error.downcast_ref().is_some_and(|it: &ApiError| {
                                it.is_conflict() || matches!(it, ApiError::Deposed)
                            }) =>
                        {
                            return Err(error);
                        }
                        outcome => outcome.unwrap_or_else(|error| {
                            (!gives_up).then(|| Wait(format!("{error:#}"), Some(AFTER_REFUSAL)))
                        }),
                    }
                }
            };
            if let Some(Wait(message, again)) = wait {
                let conditions = &mut machine.status.get_or_insert_default().conditions;
                Editor::new(conditions, machine.metadata.generation, now).set(
                    "Deleting",
                    true,
                    stage.reason(),
                    &message,
                );
                return Ok(again);
            }
        }
        owners::set_finalizer(&mut machine.metadata, names::MACHINE_FINALIZER, false);
        Ok(None)
    }

    async fn delete_clone(
        &self,
        machine: &Machine,
        reference: Option<&Reference>,
        pass: &Pass,
    ) -> anyhow::Result<Option<Wait>> {
        let Some(reference) = reference else {
            return Ok(None);
        };
        let key = Key::of(machine).sibling(&reference.name);
        let (kind, cached) = {
            let state = self.state.lock();
            match state.provider(reference) {
                Ok(provider) => (
                    provider.collection.within(&key.namespace),
                    provider
                        .objects
                        .get(&key)
                        .map(|clone| clone.metadata.clone()),
                ),
                // Without its CRD there can be no object.
                Err(_) if state.crds.count(&super::providers::id(reference)) == 0 => {
                    return Ok(None);
                }
                Err(problem) => return Ok(Some(Wait(problem.message, Some(AFTER_REFUSAL)))),
            }
        };
        // A cache that lacks it may only be behind, and to believe it would leak a host.
        let meta = match cached {
            None => pass
                .api()
                .get(&kind, &key.name)
                .await?
                .map(|object| External::read(object, Contract::V1Beta2).metadata),
            cached => cached,
        };
        let is_anothers = |meta: &_| {
            owners::controller(meta)
                .is_some_and(|owner| owner.kind == "Machine" && owner.name != machine.name_any())
        };
        let Some(meta) = meta.filter(|meta| !is_anothers(meta)) else {
            return Ok(None);
        };
        if meta.deletion_timestamp.is_none() {
            pass.write(
                Write::delete(
                    &kind,
                    &key,
                    &meta.uid.unwrap_or_default(),
                    None,
                    "its Machine is being deleted",
                )
                .routine(),
            )
            .await?;
        }
        Ok(Some(Wait(
            format!("waiting for {reference} to go"),
            Some(AFTER_REFUSAL),
        )))
    }

    async fn work_on_node(
        &self,
        stage: Stage,
        machine: &Machine,
        site: &Site,
        pass: &Pass,
    ) -> anyhow::Result<Option<Wait>> {
        let api = site
            .api
            .as_ref()
            .map_err(|problem| anyhow::anyhow!("{}", problem.message))?;
        let node = match &site.node {
            Sighting::Found(node) => node,
            Sighting::Ambiguous => anyhow::bail!("several Nodes have its provider ID"),
            _ => return Ok(None),
        };
        if stage == Stage::Node {
            let write = Write::delete(
                &Collection::of::<core::Node>(),
                &Key::global(&node.metadata.name),
                &node.metadata.uid,
                None,
                "its Machine has gone",
            );
            return Ok(pass.write_to(api, write).await.map(|()| None)?);
        }
        let cluster_labels = site
            .cluster
            .as_ref()
            .map(|cluster| cluster.labels().clone())
            .unwrap_or_default();
        let applies = |rule: &&std::sync::Arc<Rule>| {
            rule.metadata.namespace == machine.metadata.namespace
                && rule.applies_to(machine.labels(), &cluster_labels)
        };
        let mut rules: Vec<_> = self
            .state
            .lock()
            .drain_rules
            .all()
            .filter(applies)
            .map(|rule| Rule::clone(rule))
            .collect();
        rules.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Ok(if stage == Stage::Drain {
            drain(api, node, &rules, pass).await?
        } else {
            wait_for_volumes(api, node, &rules).await?
        })
    }
}

async fn pods_on(api: &Api, node: &Node, rules: &[Rule]) -> Result<Vec<(Pod, Fate)>, ApiError> {
    let namespaces: Vec<Namespace> = if rules.is_empty() {
        Vec::new()
    } else {
        api.list(&Collection::of::<Namespace>()).await?
    };
    let mut pods = Vec::new();
    for pod in api
        .list::<Pod>(&Collection::of::<Pod>().with_field("spec.nodeName", &node.metadata.name))
        .await?
    {
        let has_daemon_set =
            match owners::controller(&pod.metadata).filter(|owner| owner.kind == "DaemonSet") {
                Some(owner) => api
                    .get::<IgnoredAny>(
                        &Collection::of::<DaemonSet>().within(&Key::of(&pod).namespace),
                        &owner.name,
                    )
                    .await?
                    .is_some(),
                None => false,
            };
        let labels = namespaces
            .iter()
            .find(|it| it.metadata.name == pod.metadata.namespace)
            .map(|it| it.labels().clone())
            .unwrap_or_default();
        let fate = drain::fate(&pod, has_daemon_set, &labels, rules);
        pods.push((pod, fate));
    }
    Ok(pods)
}

async fn drain(
    api: &Api,
    node: &Node,
    rules: &[Rule],
    pass: &Pass,
) -> Result<Option<Wait>, ApiError> {
    let mut cordoned = node.clone();
    cordoned.spec.unschedulable = Some(true);
    if let Some(write) = patch_node(node, &cordoned, "cordoning it for a drain") {
        pass.write_to(api, write).await?;
    }
    let mut pods = pods_on(api, node, rules).await?;
    // No kubelet will confirm that these have stopped.
    pods.retain(|(pod, fate)| {
        !node.is_unreachable() || (*fate != Fate::Awaited && !owners::is_deleting(pod))
    });
    let Some(turn) = pods.iter().filter_map(|(_, fate)| fate.order()).min() else {
        return Ok(None);
    };
    pods.retain(|(_, fate)| fate.order() == Some(turn));
    let mut refusal = None;
    for (pod, _) in pods
        .iter()
        .filter(|(pod, fate)| *fate != Fate::Awaited && !owners::is_deleting(pod))
    {
        let (key, grace) = (Key::of(pod), node.is_unreachable().then_some(1));
        let options = json!({ "gracePeriodSeconds": grace, "preconditions": { "uid": pod.uid() } });
        let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": key, "deleteOptions": options });
        let write = Write::create(
            &Collection::of::<Pod>(),
            &key,
            Body::Json(eviction),
            format!("draining {}", node.metadata.name),
        );
        match pass.write_to(api, write.subresource("eviction")).await {
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) if error.code().is_some() => {
                refusal = refusal.or(Some(format!("Pod {key} cannot be evicted: {error}")));
            }
            outcome => outcome?,
        }
    }
    let waiting = || {
        Wait(
            format!(
                "waiting for {} Pods to go, such as {}",
                pods.len(),
                Key::of(&pods[0].0)
            ),
            Some(POLL),
        )
    };
    Ok(Some(refusal.map_or_else(waiting, |why| {
        Wait(why, Some(AFTER_REFUSAL))
    })))
}

async fn wait_for_volumes(
    api: &Api,
    node: &Node,
    rules: &[Rule],
) -> Result<Option<Wait>, ApiError> {
    if node.is_unreachable() {
        return Ok(None);
    }
    let attachments = api
        .list::<VolumeAttachment>(&Collection::of::<VolumeAttachment>())
        .await?
        .into_iter()
        .filter(|it| it.spec.node_name == node.metadata.name);
    let attachments = attachments.map(|it| {
        it.spec
            .source
            .persistent_volume_name
            .or(it.metadata.name)
            .unwrap_or_default()
    });
    let mut attached: BTreeSet<_> = attachments
        .chain(
            node.status
                .volumes_attached
                .iter()
                .map(|volume| volume.name.clone()),
        )
        .collect();
    if attached.is_empty() {
        return Ok(None);
    }
    let mut spared_claims = BTreeSet::new();
    for (pod, _) in pods_on(api, node, rules)
        .await?
        .iter()
        .filter(|(_, fate)| *fate == Fate::Spared)
    {
        let claims = pod
            .spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten())
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        spared_claims.extend(claims.map(|claim| (pod.namespace(), Some(claim.claim_name.clone()))));
    }
    let volumes: Vec<PersistentVolume> = if spared_claims.is_empty() {
        Vec::new()
    } else {
        api.list(&Collection::of::<PersistentVolume>()).await?
    };
    for (name, spec) in volumes
        .into_iter()
        .filter_map(|volume| volume.metadata.name.zip(volume.spec))
    {
        if spec
            .claim_ref
            .is_some_and(|claim| spared_claims.contains(&(claim.namespace, claim.name)))
        {
            attached.remove(&name);
            spec.csi.map(|csi| {
                attached.remove(&format!(
                    "kubernetes.io/csi/{}^{}",
                    csi.driver, csi.volume_handle
                ))
            });
        }
    }
    Ok(attached.first().map(|first| {
        Wait(
            format!(
                "waiting for {} volumes to detach, such as {first}",
                attached.len()
            ),
            Some(POLL),
        )
    }))
}
