//! The Machine reconciler.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::sync::Semaphore;
use trimtab_common::{Api, ApiError, Collection, Key, Pass, Reconciler, Write};

use super::{
    context::Context,
    state::{IndexKey, Kind, State, cluster_of, parent},
    workloads::WHEN_BUSY,
};
use crate::{
    model::{GroupKind, Machine, MachineDrainRule, MachineSet, Node, json, owners},
    plan::{
        machine::{
            self, NodeLookup, Plan, View,
            deletion::{self, Surroundings},
            drain,
            node::{self, Marks},
        },
        sooner, v1beta1,
    },
};

pub struct MachineReconciler(pub Context);

/// The Machine's place in its workload cluster.
pub struct Site {
    pub api: anyhow::Result<Api>,
    pub node: NodeLookup,
    pub permits: Arc<Semaphore>,
}

/// What a reconcile does besides writing the Machine.
enum Work {
    Nothing,
    Tend(Marks),
    Delete {
        tends_node: bool,
        rules: Vec<Arc<MachineDrainRule>>,
    },
}

struct Prepared {
    stored: Arc<Machine>,
    plan: Plan,
    site: Site,
    work: Work,
}

impl Reconciler for MachineReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Machine)
    }

    fn begin_term(&self) {
        self.0.doubt_caches();
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let context = &self.0;
        context.prove_caches(pass).await?;
        let kinds: Vec<_> = {
            let state = context.state.lock();
            let covered = state
                .machines
                .get(key)
                .filter(|it| state.claim.covers(&it.metadata));
            covered
                .iter()
                .flat_map(|it| it.spec.references())
                .cloned()
                .collect()
        };
        context.watch_kinds(kinds).await;
        let Some(Prepared {
            stored,
            mut plan,
            site,
            work,
        }) = self.prepare(key)
        else {
            return Ok(None);
        };
        let outcome = match work {
            Work::Nothing => Ok(None),
            Work::Delete { tends_node, rules } => {
                context
                    .delete_machine(&mut plan.machine, &site, tends_node, &rules, pass)
                    .await
            }
            Work::Tend(marks) => {
                context
                    .edit_metadata(&plan.clones, "it belongs to its Machine", pass)
                    .await?;
                match self.tend_node(&plan.machine, &site, marks, pass).await {
                    // A Machine is not reported ready before its Node can take Pods.
                    Ok(Some(wait)) => return Ok(Some(wait)),
                    Err(error) if is_overtaken(&error) => return Err(error.into()),
                    other => other.map_err(Into::into),
                }
            }
        };
        if context.state.lock().serves_v1beta1::<Machine>() {
            v1beta1::mirror_machine(&mut plan.machine);
        }
        let held = context
            .update(&*stored, &plan.machine)
            .write(pass, "what its providers report, or its finalizer")
            .await?;
        outcome.map(|again| sooner(sooner(again, plan.again), held))
    }
}

/// The plan is out of date, so nothing more of it is carried out.
pub fn is_overtaken(error: &ApiError) -> bool {
    error.is_conflict() || matches!(error, ApiError::Deposed)
}

impl MachineReconciler {
    fn prepare(&self, key: &Key) -> Option<Prepared> {
        let mut state = self.0.state.lock();
        let stored = state
            .machines
            .get(key)
            .filter(|it| self.0.keeps(&state, &***it, &it.spec.cluster_name))?
            .clone();
        let spec = &stored.spec;
        let cluster = cluster_of(&*stored, &spec.cluster_name);
        let mut provider_id = spec.provider_id.clone();
        // A Machine that is deleted early may have a Node that it has yet to hear of.
        if provider_id.is_none() && owners::is_deleting(&*stored) {
            provider_id = state
                .external(key, &spec.infrastructure_ref)
                .ok()
                .and_then(|it| it.provider_id.clone());
        }
        let workload = self.0.workload(&mut state, &cluster);
        let site = Site {
            api: workload.api(),
            node: workload.find_node(&stored, provider_id.as_deref()),
            permits: workload.permits.clone(),
        };
        let set = parent(&state.sets, &*stored);
        let view = View {
            machine: &stored,
            cluster: state.cluster(&cluster),
            parents: set.and_then(|set| Some((set, parent(&state.deployments, set)?))),
            bootstrap: spec
                .bootstrap
                .config_ref
                .as_ref()
                .map(|config| state.external(key, config)),
            infrastructure: state.external(key, &spec.infrastructure_ref),
            node: &site.node,
            // The release that began to count versions also began to compare the kubelet's.
            compares_kubelet: state
                .crd(&GroupKind::of::<MachineSet>())
                .is_some_and(|crd| crd.schema.keeps(&["status", "versions"])),
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        };
        let plan = machine::plan(&view);
        let work = choose_work(&state, &view, &plan);
        Some(Prepared {
            stored: stored.clone(),
            plan,
            site,
            work,
        })
    }

    /// Says when to come back if the workload cluster is busy.
    async fn tend_node(
        &self,
        machine: &Machine,
        site: &Site,
        marks: Marks,
        pass: &Pass,
    ) -> Result<Option<Duration>, ApiError> {
        let (NodeLookup::Found(node), Ok(api)) = (&site.node, &site.api) else {
            return Ok(None);
        };
        let wanted = node::tend(node, machine, marks, &self.0.settings.additional_sync);
        if let Some(write) = patch_node(node, &wanted, "it follows its Machine") {
            let Ok(_permit) = site.permits.try_acquire() else {
                return Ok(Some(WHEN_BUSY));
            };
            pass.write_to(api, write.routine()).await?;
        }
        Ok(None)
    }
}

fn choose_work(state: &State, view: &View, plan: &Plan) -> Work {
    if !plan.is_active {
        return Work::Nothing;
    }
    if !owners::is_deleting(view.machine) {
        let interruptible = view
            .infrastructure
            .as_ref()
            .is_ok_and(|host| host.interruptible);
        return Work::Tend(Marks {
            outdated: plan.is_outdated,
            interruptible,
        });
    }
    let cluster = cluster_of(view.machine, &view.machine.spec.cluster_name);
    let control_plane = view
        .cluster
        .and_then(|it| it.spec.control_plane_ref.as_ref());
    let around = Surroundings {
        cluster: view.cluster,
        control_plane: control_plane.and_then(|it| state.external(&cluster, it).ok()),
        keeps_a_control_plane_machine: state
            .machines
            .find(&IndexKey::Cluster(cluster.clone()))
            .any(|it| it.is_control_plane() && !owners::is_deleting(&**it)),
    };
    Work::Delete {
        tends_node: deletion::tends_node(&plan.machine, view.node, &around),
        rules: drain::rules_for(state.drain_rules.all(), view.machine, view.cluster),
    }
}

pub fn patch_node(old: &Node, new: &Node, reason: &str) -> Option<Write> {
    if old == new {
        return None;
    }
    let patch = json::difference(&json::pruned(old), &json::pruned(new))?;
    Some(Write::patch(
        &Collection::of::<core::Node>(),
        &Key::global(&old.metadata.name),
        &old.metadata.resource_version,
        patch,
        reason,
    ))
}
