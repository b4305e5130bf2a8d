//! `rollout status`, `history`, `approve`, `undo`, `pause` and `resume`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use kube::ResourceExt;
use serde::{Serialize, de::IgnoredAny};
use trimtab_common::{
    ApiError, Key, Writer, cli,
    cli::SharedArgs,
    command::{Outcome, Output},
    connection,
    watch::Event,
};

use super::{approve, follow, tree::DeploymentTree};
use crate::{
    NAME,
    model::{
        Crd, MachineDeployment, Map,
        gate::{Gate, PausedBy, Phase},
        managed_fields, names,
        owners::Object,
    },
    plan::{deployment::history, providers, scope, writes},
};

#[derive(Subcommand)]
pub enum Command {
    /// Follow a rollout to its end. Exit status: 0 done, 1 stalled or rolled back, 2 failed, 3 timed out
    Status {
        #[command(flatten)]
        target: Target,
        /// How long to wait. Default: for ever
        #[arg(long, value_name = "DURATION", value_parser = cli::duration)]
        timeout: Option<Duration>,
    },
    /// List the revisions that can be returned to
    History(Target),
    /// Show the change that a RolloutPolicy holds, and approve that change alone. With --dry-run, only show it
    Approve {
        #[command(flatten)]
        target: Target,
        /// Approve only if the change is still this one
        #[arg(long, value_name = "ID")]
        change: Option<String>,
    },
    /// Return to an earlier revision
    Undo {
        #[command(flatten)]
        target: Target,
        /// Default: the one before the present one
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
    },
    /// Hold the rollout, while scaling and healing go on
    Pause {
        #[command(flatten)]
        target: Target,
        /// Freeze the deployment and its sets entirely
        #[arg(long)]
        full: bool,
    },
    /// End either kind of pause. Under a RolloutPolicy, leave the pause to the policy, and let those after a withdrawn rollout go on
    Resume(Target),
}

#[derive(Args)]
pub struct Target {
    /// The MachineDeployment
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: String,
    #[command(flatten)]
    output: Output,
}

impl Command {
    pub async fn run(
        &self,
        shared: &SharedArgs,
        namespace: Option<&str>,
    ) -> anyhow::Result<ExitCode> {
        let api = connection::connect(shared, NAME).await?;
        let (Self::Status { target, .. }
        | Self::History(target)
        | Self::Approve { target, .. }
        | Self::Undo { target, .. }
        | Self::Pause { target, .. }
        | Self::Resume(target)) = self;
        // kubectl's habit is KIND/NAME.
        let name = [
            "machinedeployment/",
            "md/",
            "machinedeployment.cluster.x-k8s.io/",
        ]
        .iter()
        .find_map(|kind| target.name.strip_prefix(kind))
        .unwrap_or(&target.name);
        let key = name
            .parse()
            .unwrap_or_else(|_| Key::new(namespace.unwrap_or(api.namespace()), name));
        let writer = Writer::for_command(&api, shared.dry_run);
        for _ in 0..20 {
            let read = DeploymentTree::read(&api, &key);
            let outcome = match *self {
                Self::Status { timeout, .. } => {
                    return follow::run(&api, &key, timeout, target.output).await;
                }
                Self::History(_) => {
                    target
                        .output
                        .print(&super::history::read(&api, &read.await?).await?)?;
                    return Ok(ExitCode::SUCCESS);
                }
                Self::Approve { ref change, .. } => {
                    match approve::run(&writer, &read.await?, change.as_deref()).await {
                        Ok(report) => {
                            return target.output.print(&report).map(|()| ExitCode::SUCCESS);
                        }
                        Err(error) => Err(error),
                    }
                }
                Self::Undo { to_revision, .. } => undo(&writer, &read.await?, to_revision).await,
                Self::Pause { full, .. } => pause(&writer, &read.await?, full)
                    .await
                    .map(|()| format!("{key} is paused")),
                Self::Resume(_) => {
                    let tree = read.await?;
                    let result = if tree.deployment.is_guarded() {
                        "is left to its RolloutPolicy"
                    } else {
                        "is resumed"
                    };
                    resume(&writer, &tree)
                        .await
                        .map(|()| format!("{key} {result}"))
                }
            };
            if !outcome
                .as_ref()
                .is_err_and(|error| error.downcast_ref().is_some_and(ApiError::is_conflict))
            {
                let suffix = if shared.dry_run { " (dry run)" } else { "" };
                target
                    .output
                    .print(&Outcome::new(&key, outcome? + suffix))?;
                return Ok(ExitCode::SUCCESS);
            }
        }
        bail!("{key} keeps changing: try again")
    }
}

async fn undo(
    writer: &Writer,
    tree: &DeploymentTree,
    number: Option<i64>,
) -> anyhow::Result<String> {
    let api = writer.api();
    let stored = &tree.deployment;
    ensure!(
        !scope::is_topology_owned(&stored.metadata),
        "{} belongs to a topology, which would put the change back: undo it in the Cluster or its ClusterClass",
        Key::of(stored)
    );
    let present = history::name(&tree.deployment);
    let revisions = tree.history(api).await?;
    let revision = match number.filter(|number| *number != 0) {
        Some(number) => revisions
            .iter()
            .rfind(|it| history::number(it) == number)
            .with_context(|| format!("there is no revision {number}: see rollout history"))?,
        None => revisions
            .iter()
            .rfind(|it| it.name_any() != present)
            .context("there is no earlier revision")?,
    };
    let mut wanted = stored.clone();
    let number = history::number(revision);
    wanted.spec.group.template.spec = history::restore(&stored.spec.group.template.spec, revision)
        .with_context(|| format!("revision {number} is unreadable"))?;
    let mut crds = Vec::new();
    Crd::source()
        .list(api, |event| {
            if let Event::InitApply(crd) = event {
                crds.push(crd);
            }
        })
        .await?;
    for template in wanted.spec.group.template.spec.references() {
        let (kind, _) = providers::locate(
            template,
            crds.iter().find(|crd| crd.id == template.group_kind()),
        )
        .map_err(|problem| anyhow!(problem.message))?;
        let exists = api
            .get::<IgnoredAny>(&kind.within(&Key::of(stored).namespace), &template.name)
            .await?
            .is_some();
        ensure!(
            exists,
            "cannot return to revision {number}: {template} no longer exists"
        );
    }
    // The return is a change that the policies have yet to allow.
    if wanted != *stored && stored.is_guarded() && stored.paused_by() == PausedBy::Nobody {
        wanted.set_gate(Gate::Closed);
    }
    let changed = save_spec(
        writer,
        stored,
        &wanted,
        &format!("returning to revision {number}"),
    )
    .await?;
    Ok(format!(
        "{} {} revision {number}",
        Key::of(stored),
        if changed {
            "returns to"
        } else {
            "is already at"
        }
    ))
}

/// Says whether there was anything to write.
async fn save_spec<K: Object + Serialize + PartialEq>(
    writer: &Writer,
    old: &K,
    new: &K,
    reason: &str,
) -> Result<bool, ApiError> {
    let Some(write) = writes::spec(old, new, reason) else {
        return Ok(false);
    };
    writer.write(write).await.map(|()| true)
}

/// Edits the annotations of the sets and of the deployment. The deployment is paused first and resumed
/// last, so that it never runs over frozen sets.
async fn edit_all(
    writer: &Writer,
    tree: &DeploymentTree,
    mut wanted: MachineDeployment,
    pausing: bool,
    edit: impl Fn(&mut Map),
) -> anyhow::Result<()> {
    edit(wanted.annotations_mut());
    if pausing {
        save_spec(writer, &tree.deployment, &wanted, "pausing").await?;
    }
    for (stored, _) in &tree.sets {
        let mut set = stored.clone();
        edit(set.annotations_mut());
        save_spec(writer, stored, &set, "following its deployment's pause").await?;
    }
    if !pausing {
        save_spec(writer, &tree.deployment, &wanted, "resuming").await?;
    }
    Ok(())
}

async fn pause(writer: &Writer, tree: &DeploymentTree, full: bool) -> anyhow::Result<()> {
    let mut wanted = tree.deployment.clone();
    if !full {
        wanted.spec.paused = Some(true);
        // Without this record the pause is somebody else's, and no policy lifts it.
        wanted.annotate(names::GATE, None);
        return Ok(save_spec(writer, &tree.deployment, &wanted, "pausing")
            .await
            .map(drop)?);
    }
    let freeze = |annotations: &mut Map| {
        let mark = annotations
            .entry(names::PAUSED.into())
            .or_insert("true".into());
        if mark == names::PAUSED_FOR_MANAGER {
            *mark = names::PAUSED_FOR_BOTH.into();
        }
    };
    edit_all(writer, tree, wanted, true, freeze).await
}

async fn resume(writer: &Writer, tree: &DeploymentTree) -> anyhow::Result<()> {
    let is_mine = |annotations: &Map| {
        annotations.get(names::PAUSED).is_some_and(|mark| {
            [names::PAUSED_FOR_MANAGER, names::PAUSED_FOR_BOTH].contains(&&**mark)
        })
    };
    let mut below = tree.sets.iter().flat_map(|(set, machines)| {
        machines
            .iter()
            .map(ResourceExt::annotations)
            .chain([set.annotations()])
    });
    // Without the mark Cluster API's manager would take the objects back, so it stays on all of them.
    let is_beside = is_mine(tree.deployment.annotations()) || below.any(is_mine);
    let mut wanted = tree.deployment.clone();
    if wanted.is_guarded() {
        leave_to_policies(&mut wanted)?;
    } else {
        wanted.spec.paused = wanted.spec.paused.filter(|paused| !paused);
    }
    let thaw = |annotations: &mut Map| {
        drop(if is_beside {
            annotations.insert(names::PAUSED.into(), names::PAUSED_FOR_MANAGER.into())
        } else {
            annotations.remove(names::PAUSED)
        });
    };
    edit_all(writer, tree, wanted, false, thaw).await
}

/// Unpausing would let a change through that no policy has allowed, so the pause becomes the safeguards' own.
fn leave_to_policies(deployment: &mut MachineDeployment) -> anyhow::Result<()> {
    if deployment.paused_by() == PausedBy::SomebodyElse {
        ensure!(
            !managed_fields::is_applied(&deployment.metadata, managed_fields::PAUSED),
            "a server-side apply sets spec.paused of {}: take the field out of that manifest",
            Key::of(deployment)
        );
        deployment.set_gate(Gate::Closed);
    } else if deployment
        .turn()
        .is_some_and(|turn| turn.phase == Phase::Withdrawn)
    {
        deployment.set_turn(None);
    }
    Ok(())
}
