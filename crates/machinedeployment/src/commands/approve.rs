//! `rollout approve`: shows a held change, and approves that change alone.

use std::fmt;

use anyhow::ensure;
use serde::Serialize;
use trimtab_common::{Key, Writer};

use super::{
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
    deployments: Vec<Report>,
}

pub async fn run(args: &Args, writer: &Writer, namespace: &str) -> anyhow::Result<()> {
    let api = writer.api();
    let output = args.targets.output;
    let templates = Templates::new(api);
    let approve =
        async |tree: &DeploymentTree| args.approve(writer, &templates, tree).await.map(Some);
    let is_by_name = args.targets.key(namespace).is_some();
    let mut deployments = Vec::new();
    let mut failures = Failures::default();
    for tree in args.targets.read(api, namespace).await? {
        if is_by_name {
            return output.print(&until_written(api, tree, approve).await?);
        }
        let guarded = tree.guarded();
        if guarded.is_guarded() && guarded.has_rollout() {
            let key = Key::of(&tree.deployment);
            match until_written(api, tree, &approve).await {
                Ok(report) => deployments.push(report),
                Err(error) => failures.note(&key, &error),
            }
        }
    }
    output.print(&Reports { deployments })?;
    failures.into_result("approved")
}

impl Args {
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
            self.change.is_empty() || self.change.iter().any(|it| it.trim() == change),
            "{key} has been edited since, or --change is mistyped: its change is {change}. See it with --dry-run"
        );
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
        if self.deployments.is_empty() {
            writeln!(
                f,
                "No change has been approved: none of these deployments has one that is held."
            )?;
        }
        self.deployments
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))
    }
}
