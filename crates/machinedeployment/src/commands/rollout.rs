//! The `rollout` subcommands, and of those `undo`, `pause` and `resume`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use clap::Subcommand;
use kube::ResourceExt;
use serde::Serialize;
use trimtab_cluster_api::history::{self, History};
use trimtab_common::{
    ApiError, Key, Writer, cli,
    cli::SharedArgs,
    command::{Leaders, Outcome, Output},
    connection,
};
use trimtab_safeguards::Kind;

use super::{
    approve,
    cluster_tree::ClusterTree,
    fleet, follow, release,
    selection::{self, Target, Targets, until_written},
    templates::Templates,
    tree::DeploymentTree,
};
use crate::{
    NAME,
    model::{Map, names, owners::Object},
    plan::{scope, writes},
};

#[derive(Subcommand)]
pub enum Command {
    /// Follow a rollout to its end. Exit status: 0 done, 1 stalled or rolled back, 2 failed, 3 timed out. With no name, list all that is guarded
    Status {
        /// The MachineDeployment, or cluster/NAME for a guarded Cluster
        #[arg(value_name = "[NAMESPACE/]NAME")]
        name: Option<String>,
        /// List what is guarded in every namespace
        #[arg(long, short = 'A', conflicts_with = "name")]
        all_namespaces: bool,
        /// How long to wait. Default: for ever
        #[arg(long, value_name = "DURATION", value_parser = cli::duration, requires = "name")]
        timeout: Option<Duration>,
        #[command(flatten)]
        output: Output,
    },
    /// List the revisions that can be returned to
    History(Target),
    /// Show the change that a RolloutPolicy holds, and approve that change alone. With --dry-run, only show it
    Approve(approve::Args),
    /// Show what the guard of a Cluster or a deployment holds, and end the guard. With --dry-run, only show it
    Release(Targets),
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
    /// End either kind of pause. Under a RolloutPolicy, also let the others go on after a withdrawn rollout, that of cluster/NAME too
    Resume(Target),
}

impl Command {
    pub async fn run(
        &self,
        shared: &SharedArgs,
        namespace: Option<&str>,
    ) -> anyhow::Result<ExitCode> {
        let api = connection::connect(shared, NAME).await?;
        let namespace = namespace.unwrap_or(api.namespace());
        let writer = &Writer::for_command(&api, shared.dry_run);
        match self {
            Self::Status {
                name: Some(name),
                timeout,
                output,
                ..
            } => {
                return follow::run(
                    &api,
                    &selection::subject(name, namespace),
                    *timeout,
                    *output,
                )
                .await;
            }
            Self::Status {
                all_namespaces,
                output,
                ..
            } => {
                let namespace = if *all_namespaces { "" } else { namespace };
                output.print(&fleet::read(&api, namespace).await?)?;
                let leaders =
                    Leaders::read(&api, NAME, shared.leader_elect_namespace.as_deref()).await;
                if shared.leader_elect && leaders.is_ok_and(|it| it.is_empty()) {
                    eprintln!(
                        "warning: no Trimtab leads, so these states may be old. No turn begins, and no braked repair"
                    );
                }
            }
            Self::History(target) => {
                let tree = DeploymentTree::read(&api, &target.key(namespace)?).await?;
                target
                    .output
                    .print(&super::history::read(&api, &tree).await?)?;
            }
            Self::Approve(args) => approve::run(args, writer, namespace).await?,
            Self::Release(targets) => release::run(targets, writer, namespace).await?,
            Self::Undo {
                target,
                to_revision,
            } => {
                let act = async |tree: &_| undo(writer, tree, *to_revision).await.map(Some);
                edit(writer, target, namespace, act).await?;
            }
            Self::Pause { target, full } => {
                let act = async |tree: &_| pause(writer, tree, *full).await.map(Some);
                edit(writer, target, namespace, act).await?;
            }
            Self::Resume(target) if target.subject(namespace).kind == Kind::Cluster => {
                resume_cluster(writer, target, namespace).await?;
            }
            Self::Resume(target) => {
                edit(writer, target, namespace, async |tree| {
                    resume(writer, tree).await
                })
                .await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Has `act` change one deployment, and prints what it says it has done.
async fn edit(
    writer: &Writer,
    target: &Target,
    namespace: &str,
    act: impl AsyncFn(&DeploymentTree) -> anyhow::Result<Option<String>>,
) -> anyhow::Result<()> {
    let key = target.key(namespace)?;
    let tree = DeploymentTree::read(writer.api(), &key).await?;
    let done = until_written(writer.api(), tree, act).await?;
    report(writer, target, &key, &format!("{key} {done}"))
}

async fn resume_cluster(writer: &Writer, target: &Target, namespace: &str) -> anyhow::Result<()> {
    let key = target.subject(namespace);
    let tree = ClusterTree::find(writer.api(), &key.object).await?;
    let tree = tree.with_context(|| format!("no RolloutPolicy holds {key}"))?;
    let act = async |tree: &ClusterTree| Ok(Some(tree.guarded.resume(writer).await?));
    until_written(writer.api(), tree, act).await?;
    report(
        writer,
        target,
        &key.object,
        &format!("{key} is left to its RolloutPolicy"),
    )
}

fn report(writer: &Writer, target: &Target, key: &Key, done: &str) -> anyhow::Result<()> {
    let suffix = if writer.is_dry_run() {
        " (dry run)"
    } else {
        ""
    };
    target
        .output
        .print(&Outcome::new(key, format!("{done}{suffix}")))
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
    let present = History::of(stored, &[]).present_name();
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
    let template = history::template_of(revision)
        .with_context(|| format!("revision {number} is unreadable"))?;
    let templates = Templates::new(api);
    for reference in template.references() {
        let found = templates
            .read(&Key::of(stored).namespace, reference)
            .await?;
        ensure!(
            found.is_some(),
            "cannot return to revision {number}: {reference} no longer exists"
        );
    }
    template.apply_to(&mut wanted.spec.group.template.spec);
    let reason = format!("returning to revision {number}");
    Ok(if save_spec(writer, stored, &wanted, &reason).await? {
        format!("returns to revision {number}")
    } else {
        format!("is already at revision {number}")
    })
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

/// Edits the annotations of the sets and of the deployment, and says whether that changed any. The deployment is
/// paused first and resumed last, so that it never runs over frozen sets.
async fn edit_all(
    writer: &Writer,
    tree: &DeploymentTree,
    pausing: bool,
    edit: impl Fn(&mut Map),
) -> anyhow::Result<bool> {
    let mut wanted = tree.deployment.clone();
    edit(wanted.annotations_mut());
    let mut has_changed = false;
    if pausing {
        has_changed |= save_spec(writer, &tree.deployment, &wanted, "pausing").await?;
    }
    for (stored, _) in &tree.sets {
        let mut set = stored.clone();
        edit(set.annotations_mut());
        has_changed |= save_spec(writer, stored, &set, "following its deployment's pause").await?;
    }
    if !pausing {
        has_changed |= save_spec(writer, &tree.deployment, &wanted, "resuming").await?;
    }
    Ok(has_changed)
}

async fn pause(writer: &Writer, tree: &DeploymentTree, full: bool) -> anyhow::Result<String> {
    let freeze = |annotations: &mut Map| {
        let mark = annotations
            .entry(names::PAUSED.into())
            .or_insert("true".into());
        if mark == names::PAUSED_FOR_MANAGER {
            *mark = names::PAUSED_FOR_BOTH.into();
        }
    };
    if full {
        edit_all(writer, tree, true, freeze).await?;
    } else {
        tree.guarded().pause(writer).await?;
    }
    Ok("is paused".into())
}

/// None if it has to be read again, to go on.
async fn resume(writer: &Writer, tree: &DeploymentTree) -> anyhow::Result<Option<String>> {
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
    let thaw = |annotations: &mut Map| {
        drop(if is_beside {
            annotations.insert(names::PAUSED.into(), names::PAUSED_FOR_MANAGER.into())
        } else {
            annotations.remove(names::PAUSED)
        });
    };
    if edit_all(writer, tree, false, thaw).await? && !writer.is_dry_run() {
        return Ok(None);
    }
    let guarded = tree.guarded();
    guarded.resume(writer).await?;
    Ok(Some(if guarded.is_guarded() {
        "is left to its RolloutPolicy".into()
    } else {
        "is resumed".into()
    }))
}
