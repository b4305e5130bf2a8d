//! What the changes of guarded Clusters consist of. One edit of a class is shown once, whatever the Clusters that it reaches.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::Serialize;
use trimtab_common::{Text, table::table, text::one_line};
use trimtab_safeguards::Kind;

use super::{cluster_tree::ClusterTree, templates::Templates, tree::DeploymentTree};
use crate::{
    model::conditions::Reason,
    plan::{scope, template},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClusterChange {
    pub cluster: String,
    pub change: String,
    version: Option<Text>,
    target: Option<Text>,
    replaced_machines: usize,
    /// All but the version. No line names an object, so the Clusters of one class have the same.
    content: BTreeSet<String>,
    /// What somebody who approves it should know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
}

impl ClusterChange {
    /// Whether it changes nothing but the version of the topology.
    pub(super) fn is_only_a_version(&self) -> bool {
        self.content.is_empty()
    }

    /// None if it has nothing to roll out.
    pub(super) async fn of(tree: &ClusterTree, templates: &Templates<'_>) -> Option<Self> {
        let guarded = &tree.guarded;
        let change = guarded.change()?;
        let row = guarded.row()?;
        let namespace = &guarded.key().namespace;
        let mut of_control_plane = guarded.control_plane_causes();
        if let Some((machine, template)) = guarded.outdated_infrastructure() {
            of_control_plane.extend(templates.departures(namespace, machine, template).await);
        }
        let mut content: BTreeSet<_> = of_control_plane
            .iter()
            .map(|it| format!("control plane: {it}"))
            .collect();
        for deployment in tree
            .deployments
            .iter()
            .filter(|it| it.guarded().has_rollout())
        {
            let lines = of_deployment(deployment, namespace, templates).await;
            content.extend(lines.iter().map(|it| format!("workers: {it}")));
        }
        let caution = if Reason::InvalidTarget == *row.state {
            row.waits_for
        } else {
            guarded.lacks_policy().then_some("a policy of it is missing, so an approval stands in for that one's windows and checks".into())
        };
        Some(Self {
            caution,
            cluster: Kind::Cluster.key(guarded.key()).to_string(),
            change,
            version: row.version,
            target: row.target,
            replaced_machines: guarded.outdated_machines(),
            content,
        })
    }
}

async fn of_deployment(
    tree: &DeploymentTree,
    namespace: &str,
    templates: &Templates<'_>,
) -> Vec<String> {
    let deployment = &tree.deployment;
    let now = Timestamp::now();
    let old = tree
        .sets
        .iter()
        .filter(|(_, machines)| !machines.is_empty());
    let mut lines: Vec<_> = old
        .flat_map(|(set, _)| template::outdated_by(set, deployment, now))
        .collect();
    // A topology makes up the names of its templates.
    lines.retain(|it| {
        !(scope::is_topology_owned(&deployment.metadata) && it.contains("Ref.name: "))
    });
    let new = template::Replacing::of(&deployment.spec.group.template.spec);
    for old in tree.guarded().outdated_templates() {
        let inside = templates.differences(namespace, &old, &new).await;
        lines.extend(
            inside
                .iter()
                .map(|(template, line)| format!("{}: {line}", template.kind)),
        );
    }
    lines
}

/// Shows each content once, with the Clusters that have it.
pub(super) struct ByContent<'a>(pub &'a [ClusterChange]);

impl fmt::Display for ByContent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups: BTreeMap<_, Vec<&ClusterChange>> = BTreeMap::new();
        for change in self.0 {
            groups.entry(&change.content).or_default().push(change);
        }
        for (content, clusters) in groups {
            if !content.is_empty() {
                writeln!(f, "These Clusters' Machines are replaced because of:")?;
            }
            for line in content {
                writeln!(f, "  {}", one_line(line))?;
            }
            let show = |version: &Option<Text>| version.as_deref().unwrap_or_default().to_owned();
            let rows = clusters.iter().map(|it| {
                let machines = it.replaced_machines.to_string();
                [
                    it.cluster.clone(),
                    show(&it.version),
                    show(&it.target),
                    machines,
                    it.change.clone(),
                ]
            });
            let header = ["CLUSTER", "VERSION", "TARGET", "MACHINES", "CHANGE"];
            writeln!(f, "{}", table(header, rows))?;
        }
        Ok(())
    }
}
