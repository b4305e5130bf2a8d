//! `rollout release`: shows what a deployment's guard holds, and ends the guard. It needs no running controller.

use std::fmt;

use anyhow::Context;
use serde::Serialize;
use trimtab_common::{Key, Writer, cli, text::one_line};
use trimtab_safeguards::Guarded;

use super::{
    plan::{Preview, preview_held},
    selection::{Failures, Targets, until_written},
    templates::Templates,
    tree::DeploymentTree,
};

#[derive(Serialize)]
struct Report {
    deployments: Vec<Deployment>,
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
    let mut trees = targets.read(api, namespace).await?;
    trees.retain(|tree| tree.guarded().has_marks());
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
    let report = Report { deployments };
    targets.output.print(&report)?;

    let mut failures = Failures::default();
    for (tree, Deployment { key, change, .. }) in trees.into_iter().zip(&report.deployments) {
        let release = async |tree: &DeploymentTree| {
            let guarded = tree.guarded();
            anyhow::ensure!(
                guarded.change() == *change,
                "it has been edited since it was shown: run this again"
            );
            let has_step_left = guarded.release(writer).await?;
            Ok((!has_step_left).then_some(()))
        };
        match until_written(api, tree, release).await {
            Ok(()) if targets.output.is_text() && !writer.is_dry_run() => {
                cli::print(one_line(&format!(
                    "{key} is released. A policy that still selects it guards it again once it has nothing to roll out."
                )));
            }
            Ok(()) => {}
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.deployments.is_empty() {
            writeln!(
                f,
                "There is nothing to release: no such deployment is guarded."
            )?;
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
