//! `rollout status` with no name: a row for each guarded Cluster and deployment.

use std::fmt;

use serde::Serialize;
use trimtab_common::{Api, Text, table::table};
use trimtab_safeguards::Row;

use super::{cluster_tree::ClusterTree, tree::DeploymentTree};

#[derive(Serialize)]
pub(super) struct Fleet {
    subjects: Vec<Row>,
    /// Empty for all.
    #[serde(skip)]
    namespace: String,
}

/// Of `namespace`, or of all if that is empty.
pub(super) async fn read(api: &Api, namespace: &str) -> anyhow::Result<Fleet> {
    let clusters = ClusterTree::list(api, namespace, None).await?;
    let mut subjects: Vec<_> = clusters.iter().filter_map(|it| it.guarded.row()).collect();
    let deployments = DeploymentTree::list(api, namespace, None).await?;
    subjects.extend(deployments.iter().filter_map(|it| it.guarded().row()));
    Row::line_up(&mut subjects);
    Ok(Fleet {
        subjects,
        namespace: namespace.into(),
    })
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.subjects.is_empty() {
            return match &*self.namespace {
                "" => writeln!(f, "No Cluster or deployment is guarded."),
                namespace => writeln!(
                    f,
                    "Nothing is guarded in the namespace {namespace}. -A looks at all."
                ),
            };
        }
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        let rows = self.subjects.iter().map(|it| {
            [
                it.subject.clone(),
                it.policies.join(","),
                or_dash(it.version.as_ref().map(Text::to_string)),
                or_dash(it.target.as_ref().map(Text::to_string)),
                or_dash(it.place.map(|it| it.to_string())),
                it.state.clone(),
                or_dash(it.until.map(|it| it.to_string())),
                it.waits_for.clone().unwrap_or_default(),
            ]
        });
        let header = [
            "NAME",
            "POLICY",
            "VERSION",
            "TARGET",
            "PLACE",
            "STATE",
            "UNTIL",
            "WAITS FOR",
        ];
        writeln!(f, "{}", table(header, rows))
    }
}
