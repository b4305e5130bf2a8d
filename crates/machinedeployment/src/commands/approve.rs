//! `rollout approve`: shows a held change, and approves that change alone.

use std::fmt;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;
use trimtab_common::{Key, Writer};

use super::{
    plan::{Preview, preview},
    tree::DeploymentTree,
};
use crate::{
    model::names,
    plan::{safeguards::change, template, writes},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    plan: Preview,
    change: String,
    /// False in a dry run.
    approved: bool,
}

/// The write is conditional on the deployment that was shown.
pub async fn run(
    writer: &Writer,
    tree: &DeploymentTree,
    expected: Option<&str>,
) -> anyhow::Result<Report> {
    let stored = &tree.deployment;
    let key = Key::of(stored);
    let now = Timestamp::now();
    let change = change::id(stored, now);
    ensure!(
        stored.is_guarded(),
        "no RolloutPolicy holds {key}, so there is nothing to approve"
    );
    ensure!(
        expected.is_none_or(|it| it.trim() == change),
        "{key} has been edited since: its change is now {change}. See it with --dry-run"
    );
    let current = template::current(tree.sets.iter().map(|(set, _)| set), stored, now);
    let mut sets = tree.sets.iter().enumerate();
    ensure!(
        current.is_none()
            || stored.turn().is_some()
            || sets
                .any(|(position, (_, machines))| Some(position) != current && !machines.is_empty()),
        "{key} has no change to approve: every Machine has its template"
    );
    let plan = preview(stored.clone(), Some(tree))?;
    let mut wanted = stored.clone();
    wanted.annotate(names::APPROVED, Some(change.clone()));
    if let Some(write) = writes::spec(stored, &wanted, &format!("approving change {change}")) {
        writer.write(write).await?;
    }
    Ok(Report {
        plan,
        change,
        approved: !writer.is_dry_run(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = &self.change;
        write!(f, "{}", self.plan)?;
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
