//! `rollout release`: shows what a guard holds, and ends the guard. It needs no running controller.

use std::{cell::Cell, fmt};

use anyhow::Context;
use serde::Serialize;
use trimtab_common::{Key, Writer, cli, text::one_line};
use trimtab_safeguards::{Guarded, Kind};

use super::{
    cluster_changes::{ByContent, ClusterChange},
    cluster_tree::ClusterTree,
    plan::{Preview, preview_held},
    selection::{Failures, Targets, until_written, while_guarded},
    templates::Templates,
    tree::DeploymentTree,
};

#[derive(Serialize)]
struct Report {
    clusters: Vec<Cluster>,
    deployments: Vec<Deployment>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    #[serde(flatten)]
    key: Key,
    /// The change that its guard holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    starts: Option<ClusterChange>,
    /// A part of that which a release does not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    unwritten_version: Option<String>,
}

#[derive(Serialize)]
struct Deployment {
    #[serde(flatten)]
    key: Key,
    /// The rollout that its release starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    starts: Option<Preview>,
    #[serde(skip)]
    change: String,
}

pub async fn run(targets: &Targets, writer: &Writer, namespace: &str) -> anyhow::Result<()> {
    let api = writer.api();
    let templates = Templates::new(api);
    let mut found = targets.read(api, namespace).await?;
    let mut trees = found.deployments;
    let mut clusters = Vec::new();
    for tree in &mut found.clusters {
        clusters.push(Cluster {
            key: tree.guarded.key().clone(),
            starts: ClusterChange::of(tree, &templates).await,
            unwritten_version: tree.guarded.unwritten_version(),
        });
        let parts = std::mem::take(&mut tree.deployments).into_iter();
        trees.extend(parts.filter(|it| it.guarded().follows_cluster()));
    }
    trees.retain(|tree| tree.guarded().has_marks());
    trees.sort_by_key(|it| Key::of(&it.deployment));
    trees.dedup_by_key(|it| Key::of(&it.deployment));
    let mut deployments = Vec::new();
    let mut renewals = Vec::new();
    for tree in &trees {
        let guarded = tree.guarded();
        let key = Key::of(&tree.deployment);
        for template in tree.deployment.spec.group.template.spec.references() {
            // One that cannot be read keeps its finalizer too, which is reported below.
            renewals.extend(
                templates
                    .renewal(&key.namespace, template)
                    .await
                    .ok()
                    .flatten(),
            );
        }
        let starts = if guarded.has_rollout() {
            let preview = preview_held(tree, &templates).await;
            Some(preview.with_context(|| key.to_string())?.without_policies())
        } else {
            None
        };
        deployments.push(Deployment {
            key,
            starts,
            change: guarded.change(),
        });
    }
    let report = Report {
        clusters,
        deployments,
    };
    targets.output.print(&report)?;

    let mut failures = Failures::default();
    let say_released = |key: &dyn fmt::Display| {
        if targets.output.is_text() && !writer.is_dry_run() {
            cli::print(one_line(&format!(
                "{key} is released. A policy that still selects it guards it again once it has nothing to roll out."
            )));
        }
    };
    // First, or a running Trimtab would guard their deployments again.
    for (tree, shown) in found.clusters.into_iter().zip(&report.clusters) {
        let key = Kind::Cluster.key(&shown.key);
        match release_cluster(writer, tree, shown).await {
            Ok(()) => say_released(&key),
            Err(error) => {
                failures.note(&key, &error);
                trees.retain(|it| it.cluster() != shown.key);
            }
        }
    }
    for Deployment { key, change, .. } in &report.deployments {
        let Some(position) = trees.iter().position(|it| Key::of(&it.deployment) == *key) else {
            continue;
        };
        let tree = trees.swap_remove(position);
        match release_deployment(writer, tree, change).await {
            Ok(()) => say_released(key),
            Err(error) => failures.note(key, &error),
        }
    }
    Guarded::release_templates(writer, &targets.namespace(namespace))
        .await
        .context("taking Trimtab's finalizer off the providers' templates")?;
    for write in renewals {
        match writer.write(write).await {
            Err(error) if !error.is_conflict() => {
                return Err(error).context("making a pruned template anew");
            }
            _ => {}
        }
    }
    failures.into_result("released")
}

async fn release_deployment(
    writer: &Writer,
    tree: DeploymentTree,
    change: &str,
) -> anyhow::Result<()> {
    let is_unmarked = Cell::new(false);
    let release = async |tree: &DeploymentTree| {
        let guarded = tree.guarded();
        // A policy that still selects it has taken it again already.
        if is_unmarked.get() && guarded.is_guarded() {
            return Ok(Some(()));
        }
        anyhow::ensure!(
            guarded.change() == change,
            "it has been edited since it was shown: run this again"
        );
        let has_step_left = guarded.release(writer).await?;
        is_unmarked.set(true);
        Ok((!has_step_left).then_some(()))
    };
    until_written(writer.api(), tree, release).await
}

async fn release_cluster(
    writer: &Writer,
    tree: ClusterTree,
    shown: &Cluster,
) -> anyhow::Result<()> {
    let is_unmarked = Cell::new(false);
    let release = async |tree: &ClusterTree| {
        let guarded = &tree.guarded;
        if is_unmarked.get() && guarded.is_guarded() {
            return Ok(Some(()));
        }
        anyhow::ensure!(
            !guarded.is_guarded()
                || guarded.change().as_ref() == shown.starts.as_ref().map(|it| &it.change),
            "it has been edited since it was shown: run this again"
        );
        let has_step_left = guarded.release(writer).await?;
        is_unmarked.set(true);
        Ok((!has_step_left).then_some(()))
    };
    while_guarded(writer.api(), tree, release).await.map(drop)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.clusters.is_empty() && self.deployments.is_empty() {
            writeln!(
                f,
                "There is nothing to release: no such Cluster or deployment is guarded."
            )?;
        }
        for cluster in &self.clusters {
            let key = one_line(&Kind::Cluster.key(&cluster.key).to_string());
            let waits_for_version =
                |it: &&ClusterChange| it.is_only_a_version() && cluster.unwritten_version.is_some();
            match cluster.starts.as_ref().filter(|it| !waits_for_version(it)) {
                Some(_) => write!(
                    f,
                    "Releasing {key} lets this go:\n{}",
                    ByContent(cluster.starts.as_slice())
                )?,
                None => writeln!(f, "Releasing {key} starts nothing.")?,
            }
            if let Some(version) = &cluster.unwritten_version {
                let version = one_line(version);
                writeln!(
                    f,
                    "A release does not write its target {version}. Once no policy selects it, edit spec.topology.version yourself."
                )?;
            }
        }
        for Deployment { key, starts, .. } in &self.deployments {
            let key = one_line(&key.to_string());
            match starts {
                Some(preview) => writeln!(f, "Releasing {key} starts this at once:\n{preview}")?,
                None => writeln!(f, "Releasing {key} starts nothing.")?,
            }
        }
        Ok(())
    }
}
