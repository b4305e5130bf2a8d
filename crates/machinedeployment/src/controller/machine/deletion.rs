//! Takes a Machine through the stages of its deletion.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use strum::IntoEnumIterator;
use trimtab_common::{Collection, Key, Write, Writer};

use super::{
    access::NodeAccess,
    drain,
    drain::{POLL, SLOW_POLL, Wait},
};
use crate::{
    controller::{
        context::Context,
        save::is_stale_plan,
        watches::{providers, workloads::WHEN_BUSY},
    },
    model::{Machine, MachineDrainRule, Reference, names, owners},
    plan::machine::{
        NodeLookup, deletion,
        deletion::{NodeHandling, Stage},
    },
};

/// Goes as far as it can, and notes in `machine` where that is. At the end the finalizer goes.
pub(super) async fn delete_machine(
    context: &Context,
    machine: &mut Machine,
    access: &NodeAccess,
    handling: NodeHandling,
    rules: &[Arc<MachineDrainRule>],
    writer: &Writer,
) -> anyhow::Result<Option<Duration>> {
    // To go on now could skip the drain, or give up on a Node that was never asked about.
    if matches!(access.node, NodeLookup::Connecting) {
        return Ok(Some(POLL));
    }
    let now = jiff::Timestamp::now();
    for stage in Stage::iter() {
        if !stage.enter(machine, handling, now) {
            continue;
        }
        let wait = match stage {
            Stage::PreDrainHook | Stage::PreTerminateHook => {
                stage.hooks(machine).map(|message| Wait {
                    message,
                    requeue_after: None,
                })
            }
            Stage::Infrastructure => {
                delete_provider_object(
                    context,
                    machine,
                    Some(&machine.spec.infrastructure_ref),
                    writer,
                )
                .await?
            }
            Stage::Bootstrap => {
                delete_provider_object(
                    context,
                    machine,
                    machine.spec.bootstrap.config_ref.as_ref(),
                    writer,
                )
                .await?
            }
            Stage::Drain | Stage::VolumeDetach | Stage::Node => {
                let Ok(_permit) = access.permits.try_acquire() else {
                    return Ok(Some(WHEN_BUSY));
                };
                match work_on_node(stage, access, rules, writer).await {
                    Ok(wait) => wait,
                    Err(error) if error.downcast_ref().is_some_and(is_stale_plan) => {
                        return Err(error);
                    }
                    Err(_) if stage == Stage::Node && deletion::gives_up_on_node(machine, now) => {
                        None
                    }
                    Err(error) => Some(Wait::after(SLOW_POLL, format!("{error:#}"))),
                }
            }
        };
        if let Some(wait) = wait {
            stage.report(machine, &wait.message, now);
            return Ok(wait.requeue_after);
        }
    }
    owners::set_finalizer(&mut machine.metadata, names::MACHINE_FINALIZER, false);
    Ok(None)
}

async fn delete_provider_object(
    context: &Context,
    machine: &Machine,
    reference: Option<&Reference>,
    writer: &Writer,
) -> anyhow::Result<Option<Wait>> {
    let Some(reference) = reference else {
        return Ok(None);
    };
    let is_anothers = |meta: &_| {
        owners::controller(meta)
            .is_some_and(|owner| owner.kind == "Machine" && owner.name != machine.name_any())
    };
    let awaited =
        providers::delete_external(context, &Key::of(machine), reference, is_anothers, writer)
            .await?;
    Ok(awaited.map(|message| Wait::after(SLOW_POLL, message)))
}

async fn work_on_node(
    stage: Stage,
    access: &NodeAccess,
    rules: &[Arc<MachineDrainRule>],
    writer: &Writer,
) -> anyhow::Result<Option<Wait>> {
    let api = access
        .api
        .as_ref()
        .map_err(|error| anyhow::anyhow!("{error}"))?;
    // Where no Node is known to be the Machine's, none is touched.
    let NodeLookup::Found(node) = &access.node else {
        return Ok(None);
    };
    Ok(match stage {
        Stage::Drain => drain::drain(api, node, rules, writer).await?,
        Stage::VolumeDetach => drain::wait_for_volumes(api, node, rules).await?,
        // These need no Node, and are carried out by the caller.
        Stage::PreDrainHook
        | Stage::PreTerminateHook
        | Stage::Infrastructure
        | Stage::Bootstrap => None,
        Stage::Node => {
            let key = Key::global(&node.metadata.name);
            let write = Write::delete(
                &Collection::of::<core::Node>(),
                &key,
                &node.metadata.uid,
                None,
                "its Machine has gone",
            );
            writer.write_to(api, write).await?;
            None
        }
    })
}
