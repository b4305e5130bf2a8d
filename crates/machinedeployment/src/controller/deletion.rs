//! Takes a Machine through the stages of its deletion.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use trimtab_common::{Collection, Key, Pass, Write};

use super::{
    context::Context,
    drain::{self, AFTER_REFUSAL, POLL, Wait},
    machine::{Site, is_overtaken},
    workloads::WHEN_BUSY,
};
use crate::{
    model::{Machine, MachineDrainRule, Reference, names, owners},
    plan::machine::{
        NodeLookup,
        deletion::{self, Stage},
    },
};

impl Context {
    /// Goes as far as it can, and notes in `machine` where that is. At the end the finalizer goes.
    pub(super) async fn delete_machine(
        &self,
        machine: &mut Machine,
        site: &Site,
        tends_node: bool,
        rules: &[Arc<MachineDrainRule>],
        pass: &Pass,
    ) -> anyhow::Result<Option<Duration>> {
        // To go on now could skip the drain, or give up on a Node that was never asked about.
        if matches!(site.node, NodeLookup::Connecting) {
            return Ok(Some(POLL));
        }
        let now = jiff::Timestamp::now();
        for stage in Stage::ALL {
            if !stage.enter(machine, tends_node, now) {
                continue;
            }
            let wait = match stage {
                Stage::PreDrainHook | Stage::PreTerminateHook => {
                    stage.hooks(machine).map(|message| Wait {
                        message,
                        again: None,
                    })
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
                    match work_on_node(stage, site, rules, pass).await {
                        Ok(wait) => wait,
                        Err(error) if error.downcast_ref().is_some_and(is_overtaken) => {
                            return Err(error);
                        }
                        Err(_)
                            if stage == Stage::Node && deletion::gives_up_on_node(machine, now) =>
                        {
                            None
                        }
                        Err(error) => Some(Wait::after(AFTER_REFUSAL, format!("{error:#}"))),
                    }
                }
            };
            if let Some(wait) = wait {
                stage.report(machine, &wait.message, now);
                return Ok(wait.again);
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
        let is_anothers = |meta: &_| {
            owners::controller(meta)
                .is_some_and(|owner| owner.kind == "Machine" && owner.name != machine.name_any())
        };
        let awaited = self
            .delete_external(&Key::of(machine), reference, is_anothers, pass)
            .await?;
        Ok(awaited.map(|message| Wait::after(AFTER_REFUSAL, message)))
    }
}

async fn work_on_node(
    stage: Stage,
    site: &Site,
    rules: &[Arc<MachineDrainRule>],
    pass: &Pass,
) -> anyhow::Result<Option<Wait>> {
    let api = site
        .api
        .as_ref()
        .map_err(|error| anyhow::anyhow!("{error}"))?;
    // Where no Node is known to be the Machine's, none is touched.
    let NodeLookup::Found(node) = &site.node else {
        return Ok(None);
    };
    Ok(match stage {
        Stage::Drain => drain::drain(api, node, rules, pass).await?,
        Stage::VolumeDetach => drain::wait_for_volumes(api, node, rules).await?,
        _ => {
            let key = Key::global(&node.metadata.name);
            let write = Write::delete(
                &Collection::of::<core::Node>(),
                &key,
                &node.metadata.uid,
                None,
                "its Machine has gone",
            );
            pass.write_to(api, write).await?;
            None
        }
    })
}
