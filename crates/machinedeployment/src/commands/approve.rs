//! `rollout approve`: shows a held change, and approves that change alone.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, ensure};
use serde::Serialize;
use trimtab_common::{Key, Writer, text::one_line};
use trimtab_safeguards::Kind;

use super::{
    cluster_changes::{ByContent, ClusterChange},
    cluster_tree::ClusterTree,
    plan::{Preview, preview_held},
    selection::{Failures, Targets, until_written},
    templates::Templates,
    tree::DeploymentTree,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Approve only if the change is still this one. Repeatable
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    change: Vec<String>,
    /// Start this one change at once, past the windows and the queue
    #[arg(long, conflicts_with_all = ["selector", "all"])]
    now: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    plan: Preview,
    change: String,
    /// False in a dry run.
    approved: bool,
    /// Whether it passes the windows and the queue.
    now: bool,
}

#[derive(Serialize)]
struct Reports {
    clusters: Vec<ClusterChange>,
    deployments: Vec<Report>,
    /// False in a dry run.
    approved: bool,
}

pub async fn run(args: &Args, writer: &Writer, namespace: &str) -> anyhow::Result<()> {
    let api = writer.api();
    let output = args.targets.output;
    let templates = Templates::new(api);
    let approve =
        async |tree: &DeploymentTree| args.approve(writer, &templates, tree).await.map(Some);
    let approve_cluster = async |tree: &ClusterTree| {
        args.approve_cluster(writer, &templates, tree)
            .await
            .map(Some)
    };
    let by_name = args.targets.subject(namespace);
    let found = args.targets.read(api, namespace).await?;
    let mut reports = Reports {
        clusters: Vec::new(),
        deployments: Vec::new(),
        approved: !writer.is_dry_run(),
    };
    if let Some(key) = by_name {
        if let Some(tree) = found.deployments.into_iter().next() {
            return output.print(&until_written(api, tree, approve).await?);
        }
        let tree = found
            .clusters
            .into_iter()
            .find(|it| it.guarded.is_guarded());
        let tree = tree.with_context(|| {
            format!("no RolloutPolicy holds {key}, so there is nothing to approve")
        })?;
        reports
            .clusters
            .push(until_written(api, tree, approve_cluster).await?);
        return output.print(&reports);
    }
    let mut failures = Failures::default();
    for tree in found.clusters {
        if tree.guarded.is_guarded() && tree.guarded.change().is_some() {
            let key = Kind::Cluster.key(tree.guarded.key());
            match until_written(api, tree, &approve_cluster).await {
                Ok(report) => reports.clusters.push(report),
                Err(error) => failures.note(&key, &error),
            }
        }
    }
    for tree in found.deployments {
        let guarded = tree.guarded();
        if guarded.is_guarded() && guarded.has_rollout() && !guarded.follows_cluster() {
            let key = Key::of(&tree.deployment);
            match until_written(api, tree, &approve).await {
                Ok(report) => reports.deployments.push(report),
                Err(error) => failures.note(&key, &error),
            }
        }
    }
    output.print(&reports)?;
    failures.into_result("approved")
}

impl Args {
    fn check_change(&self, key: &impl fmt::Display, change: &str) -> anyhow::Result<()> {
        ensure!(
            self.change.is_empty() || self.change.iter().any(|it| it.trim() == change),
            "{key} has been edited since, or --change is mistyped: its change is {change}. See it with --dry-run"
        );
        Ok(())
    }

    async fn approve_cluster(
        &self,
        writer: &Writer,
        templates: &Templates<'_>,
        tree: &ClusterTree,
    ) -> anyhow::Result<ClusterChange> {
        let key = Kind::Cluster.key(tree.guarded.key());
        let shown = ClusterChange::of(tree, templates).await;
        let shown = shown.with_context(|| format!("{key} has no change to approve"))?;
        self.check_change(&key, &shown.change)?;
        tree.guarded.approve(writer, self.now).await?;
        Ok(shown)
    }

    /// The write is conditional on the deployment that is shown.
    async fn approve(
        &self,
        writer: &Writer,
        templates: &Templates<'_>,
        tree: &DeploymentTree,
    ) -> anyhow::Result<Report> {
        let key = Key::of(&tree.deployment);
        let guarded = tree.guarded();
        let change = guarded.change();
        ensure!(
            guarded.is_guarded(),
            "no RolloutPolicy holds {key}, so there is nothing to approve"
        );
        ensure!(
            !guarded.follows_cluster(),
            "{key} rolls in its Cluster's turn: run `rollout approve {}`",
            Kind::Cluster.key(&tree.cluster())
        );
        self.check_change(&key, &change)?;
        ensure!(
            guarded.has_rollout(),
            "{key} has no change to approve: every working Machine has its template"
        );
        let plan = preview_held(tree, templates).await?;
        guarded.approve(writer, self.now).await?;
        Ok(Report {
            plan,
            change,
            approved: !writer.is_dry_run(),
            now: self.now,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = &self.change;
        write!(f, "{}", self.plan)?;
        if self.now {
            writeln!(
                f,
                "With --now it waits for no window, and for no other rollout."
            )?;
        }
        if self.approved {
            writeln!(
                f,
                "Change {change} is approved. A later edit needs a new approval."
            )
        } else {
            writeln!(
                f,
                "To approve this and nothing later, run it again with --change {change}, and without --dry-run."
            )
        }
    }
}

impl fmt::Display for Reports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", ByContent(&self.clusters))?;
        for change in &self.clusters {
            if let Some(caution) = &change.caution {
                writeln!(
                    f,
                    "{}",
                    one_line(&format!("Note on {}: {caution}.", change.cluster))
                )?;
            }
        }
        let changes: BTreeSet<_> = self.clusters.iter().map(|it| &*it.change).collect();
        if changes.is_empty() && self.deployments.is_empty() {
            writeln!(
                f,
                "No change has been approved: none of these has one that is held."
            )?;
        } else if !changes.is_empty() && self.approved {
            writeln!(
                f,
                "These changes are approved. A later edit needs a new approval."
            )?;
        } else if !changes.is_empty() {
            let changes = Vec::from_iter(changes).join(",");
            writeln!(
                f,
                "To approve these and nothing later, run it again with --change {changes}, and without --dry-run."
            )?;
        }
        self.deployments
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))
    }
}
