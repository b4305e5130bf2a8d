//! What `rollout history` prints.

use std::fmt;

use kube::ResourceExt;
use serde::Serialize;
use trimtab_cluster_api::history::{self, History};
use trimtab_common::{Api, table::table};

use super::tree::DeploymentTree;

#[derive(Serialize)]
pub struct Report {
    revisions: Vec<Revision>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Revision {
    number: i64,
    present: bool,
    completed: bool,
    version: Option<String>,
    infrastructure: String,
    bootstrap: Option<String>,
    failure_domain: Option<String>,
}

pub async fn read(api: &Api, tree: &DeploymentTree) -> anyhow::Result<Report> {
    let present = History::of(&tree.deployment, &[]).present_name();
    let stored = tree.history(api).await?;
    let revisions = stored.iter().filter_map(|revision| {
        let spec = history::template_of(revision)?;
        let config = spec.bootstrap.config_ref.map(|config| config.name);
        Some(Revision {
            number: history::number(revision),
            present: revision.name_any() == present,
            completed: history::is_completed(revision),
            version: spec.version,
            infrastructure: spec.infrastructure_ref.name,
            bootstrap: config.or(spec.bootstrap.data_secret_name),
            failure_domain: spec.failure_domain,
        })
    });
    Ok(Report {
        revisions: revisions.collect(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.revisions.iter().map(|it| {
            [
                format!(
                    "{}{}",
                    it.number,
                    if it.present { " (present)" } else { "" }
                ),
                it.version.clone().unwrap_or_default(),
                it.infrastructure.clone(),
                it.bootstrap.clone().unwrap_or_default(),
                it.failure_domain.clone().unwrap_or_default(),
                if it.completed {
                    "completed"
                } else {
                    "not completed"
                }
                .into(),
            ]
        });
        let header = [
            "REVISION",
            "VERSION",
            "INFRASTRUCTURE",
            "BOOTSTRAP",
            "FAILURE DOMAIN",
            "ROLLOUT",
        ];
        f.write_str(&table(header, rows))
    }
}
