//! Plans a Machine, and then keeps its Node in step or goes on with its deletion.

use std::{sync::Arc, time::Duration};

use trimtab_common::{ApiError, Key, Reconciler, Writer};

use super::{access::NodeAccess, deletion::delete_machine};
use crate::{
    controller::{
        context::Context,
        save,
        save::is_stale_plan,
        state::{IndexKey, Kind, State, cluster_of, parent},
        watches::{freshness, providers, workloads, workloads::WHEN_BUSY},
    },
    model::{GroupKind, Machine, MachineDrainRule, MachineSet, owners},
    plan::{
        machine,
        machine::{
            NodeLookup, Plan, View, deletion,
            deletion::{ClusterFacts, NodeHandling},
            drain, node,
            node::NodeFlags,
        },
        sooner, v1beta1,
        writes::patch_node,
    },
};

pub struct MachineReconciler(pub Context);

/// What a reconcile does besides writing the Machine.
enum Work {
    Nothing,
    SyncNode(NodeFlags),
    Delete {
        handling: NodeHandling,
        rules: Vec<Arc<MachineDrainRule>>,
    },
}

struct Prepared {
    stored: Arc<Machine>,
    plan: Plan,
    access: NodeAccess,
    work: Work,
}

impl Reconciler for MachineReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Machine)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let context = &self.0;
        freshness::wait_for_fresh_caches(context, writer).await?;
        let kinds: Vec<_> = {
            let state = context.state.lock();
            let covered = state
                .machines
                .get(key)
                .filter(|it| state.scope.covers(&it.metadata));
            covered
                .iter()
                .flat_map(|it| it.spec.references())
                .cloned()
                .collect()
        };
        providers::watch_kinds(context, kinds).await;
        let Some(Prepared {
            stored,
            mut plan,
            access,
            work,
        }) = self.prepare(key)
        else {
            return Ok(None);
        };
        let outcome = match work {
            Work::Nothing => Ok(None),
            Work::Delete { handling, rules } => {
                delete_machine(
                    context,
                    &mut plan.machine,
                    &access,
                    handling,
                    &rules,
                    writer,
                )
                .await
            }
            Work::SyncNode(flags) => {
                providers::edit_metadata(
                    context,
                    &plan.provider_edits,
                    "it belongs to its Machine",
                    writer,
                )
                .await?;
                match self.sync_node(&plan.machine, &access, flags, writer).await {
                    // A Machine is not reported ready before its Node can take Pods.
                    Ok(Some(wait)) => return Ok(Some(wait)),
                    Err(error) if is_stale_plan(&error) => return Err(error.into()),
                    other => other.map_err(Into::into),
                }
            }
        };
        if context.state.lock().serves_v1beta1::<Machine>() {
            v1beta1::mirror_machine(&mut plan.machine);
        }
        let status_due_in = save::update(context, &*stored, &plan.machine)
            .write(writer, "what its providers report, or its finalizer")
            .await?;
        outcome
            .map(|requeue_after| sooner(sooner(requeue_after, plan.requeue_after), status_due_in))
    }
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
        let workload = workloads::workload(&self.0, &mut state, &cluster);
        let access = NodeAccess {
            api: workload.api(),
            node: workload.find_node(&stored, spec.provider_id.as_deref()),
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
            node: &access.node,
            // Cluster API began to compare the kubelet's version in the release that added `status.versions`, so the
            // installed CRD shows which rule the manager would apply.
            compares_kubelet: state
                .crd(&GroupKind::of::<MachineSet>())
                .is_some_and(|crd| crd.schema.keeps(&["status", "versions"])),
            scope: &state.scope,
            now: jiff::Timestamp::now(),
        };
        let plan = machine::plan(&view);
        let work = choose_work(&state, &view, &plan);
        Some(Prepared {
            stored: stored.clone(),
            plan,
            access,
            work,
        })
    }

    /// Says when to come back if the workload cluster is busy.
    async fn sync_node(
        &self,
        machine: &Machine,
        access: &NodeAccess,
        flags: NodeFlags,
        writer: &Writer,
    ) -> Result<Option<Duration>, ApiError> {
        let (NodeLookup::Found(node), Ok(api)) = (&access.node, &access.api) else {
            return Ok(None);
        };
        let wanted = node::synced(node, machine, flags, &self.0.settings.additional_sync);
        if let Some(write) = patch_node(node, &wanted, "it follows its Machine") {
            let Ok(_permit) = access.permits.try_acquire() else {
                return Ok(Some(WHEN_BUSY));
            };
            writer.write_to(api, write.routine()).await?;
        }
        Ok(None)
    }
}

fn choose_work(state: &State, view: &View, plan: &Plan) -> Work {
    if !plan.is_active {
        return Work::Nothing;
    }
    // The provider ID is stored first: once the infrastructure has gone, nothing else leads to the Node.
    if owners::is_deleting(view.machine)
        && view.machine.spec.provider_id != plan.machine.spec.provider_id
    {
        return Work::Nothing;
    }
    if !owners::is_deleting(view.machine) {
        let interruptible = view
            .infrastructure
            .as_ref()
            .is_ok_and(|host| host.interruptible);
        return Work::SyncNode(NodeFlags {
            outdated: plan.is_outdated,
            interruptible,
        });
    }
    let cluster = cluster_of(view.machine, &view.machine.spec.cluster_name);
    let control_plane = view
        .cluster
        .and_then(|it| it.spec.control_plane_ref.as_ref());
    let facts = ClusterFacts {
        cluster: view.cluster,
        control_plane: control_plane.and_then(|it| state.external(&cluster, it).ok()),
        keeps_a_control_plane_machine: state
            .machines
            .find(&IndexKey::Cluster(cluster.clone()))
            .any(|it| it.is_control_plane() && !owners::is_deleting(&**it)),
    };
    Work::Delete {
        handling: deletion::node_handling(&plan.machine, view.node, &view.infrastructure, &facts),
        rules: drain::rules_for(state.drain_rules.all(), view.machine, view.cluster),
    }
}
