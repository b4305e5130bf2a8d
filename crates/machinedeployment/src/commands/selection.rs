//! Which Clusters and deployments a subcommand is about.

use std::fmt::Display;

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Args};
use trimtab_common::{Api, ApiError, Key, command::Output, text::one_line};
use trimtab_safeguards::{Kind, SubjectKey};

use super::{
    cluster_tree::ClusterTree,
    tree::{DeploymentTree, Reread},
};

/// How often a write is planned anew after somebody else's has got in first.
const ATTEMPTS: usize = 20;

/// One deployment.
#[derive(Args)]
pub struct Target {
    /// The MachineDeployment
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: String,
    #[command(flatten)]
    pub(super) output: Output,
}

/// One Cluster or deployment, or many.
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Targets {
    /// The MachineDeployment, or cluster/NAME for a Cluster
    #[arg(value_name = "[NAMESPACE/]NAME", group = "which")]
    name: Option<String>,
    /// Each guarded Cluster and deployment that matches this label selector
    #[arg(long, short = 'l', value_name = "SELECTOR", group = "which")]
    selector: Option<String>,
    /// Each guarded Cluster and deployment of the namespace
    #[arg(long, group = "which")]
    all: bool,
    /// With --selector or --all: in every namespace
    #[arg(long, short = 'A', conflicts_with = "name")]
    all_namespaces: bool,
    #[command(flatten)]
    pub(super) output: Output,
}

/// What [`Targets`] has found.
#[derive(Default)]
pub(super) struct Found {
    pub clusters: Vec<ClusterTree>,
    pub deployments: Vec<DeploymentTree>,
}

/// Reads `[NAMESPACE/][KIND/]NAME`. kubectl's habit is `KIND/NAME`.
pub(super) fn subject(text: &str, namespace: &str) -> SubjectKey {
    let kind_of = |word: &str| match &*word.to_lowercase().replace(".cluster.x-k8s.io", "") {
        "machinedeployment" | "md" => Some(Kind::Deployment),
        "cluster" => Some(Kind::Cluster),
        _ => None,
    };
    let text = text.trim();
    match text.split('/').collect::<Vec<_>>()[..] {
        [word, name] if let Some(kind) = kind_of(word) => kind.key(&Key::new(namespace, name)),
        [namespace, word, name] | [word, namespace, name] if let Some(kind) = kind_of(word) => {
            kind.key(&Key::new(namespace, name))
        }
        _ => Kind::Deployment.key(&text.parse().unwrap_or_else(|_| Key::new(namespace, text))),
    }
}

impl Target {
    pub(super) fn subject(&self, namespace: &str) -> SubjectKey {
        subject(&self.name, namespace)
    }

    pub(super) fn key(&self, namespace: &str) -> anyhow::Result<Key> {
        let subject = self.subject(namespace);
        ensure!(
            subject.kind == Kind::Deployment,
            "{subject} is a Cluster: name one of its deployments"
        );
        Ok(subject.object)
    }
}

impl Targets {
    /// The one that is asked for by name, if one is.
    pub(super) fn subject(&self, namespace: &str) -> Option<SubjectKey> {
        self.name.as_ref().map(|name| subject(name, namespace))
    }

    /// Where they are; empty for every namespace.
    pub(super) fn namespace(&self, default: &str) -> String {
        match self.subject(default) {
            Some(key) => key.object.namespace.to_string(),
            None if self.all_namespaces => String::new(),
            None => default.to_owned(),
        }
    }

    /// Clusters that are not guarded are left out.
    pub(super) async fn read(&self, api: &Api, namespace: &str) -> anyhow::Result<Found> {
        let mut found = Found::default();
        match self.subject(namespace) {
            Some(key) if key.kind == Kind::Cluster => found
                .clusters
                .extend(ClusterTree::find(api, &key.object).await?),
            Some(key) => found
                .deployments
                .push(DeploymentTree::read(api, &key.object).await?),
            None => {
                let selector = self.selector.as_deref().map(str::trim);
                // As when a script's variable is unset.
                ensure!(
                    selector != Some(""),
                    "the selector is empty: use --all to take everything"
                );
                let namespace = &self.namespace(namespace);
                found.clusters = ClusterTree::list(api, namespace, selector).await?;
                found.deployments = DeploymentTree::list(api, namespace, selector).await?;
            }
        }
        Ok(found)
    }
}

/// Calls `act` on `tree`, and on a new reading of it for as long as that answers none or meets a conflict.
pub(super) async fn until_written<Tree: Reread, T>(
    api: &Api,
    tree: Tree,
    act: impl AsyncFn(&Tree) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let key = tree.key();
    let outcome = while_guarded(api, tree, act).await?;
    outcome.with_context(|| format!("{key} is not guarded any more"))
}

/// The same, but none once there is nothing left to do to it.
pub(super) async fn while_guarded<Tree: Reread, T>(
    api: &Api,
    mut tree: Tree,
    act: impl AsyncFn(&Tree) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<Option<T>> {
    let key = tree.key();
    for _ in 0..ATTEMPTS {
        match act(&tree).await {
            Ok(Some(outcome)) => return Ok(Some(outcome)),
            Err(error) if !error.downcast_ref().is_some_and(ApiError::is_conflict) => {
                return Err(error);
            }
            _ => match Tree::reread(api, &key).await? {
                Some(read) => tree = read,
                None => return Ok(None),
            },
        }
    }
    bail!("{key} keeps changing: try again")
}

/// The errors of a subcommand over many objects. One that fails does not stop the others.
#[derive(Default)]
pub(super) struct Failures(usize);

impl Failures {
    pub(super) fn note(&mut self, key: &impl Display, error: &anyhow::Error) {
        eprintln!("error: {}", one_line(&format!("{key}: {error:#}")));
        self.0 += 1;
    }

    pub(super) fn into_result(self, done: &str) -> anyhow::Result<()> {
        ensure!(self.0 == 0, "{} of them were not {done}", self.0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_people_and_messages_write_it() {
        for (typed, meant) in [
            ("a", "own/a"),
            ("ns/a", "ns/a"),
            ("md/a", "own/a"),
            ("machinedeployment.cluster.x-k8s.io/ns/a", "ns/a"),
            ("cluster/a", "own/cluster/a"),
            (" Cluster.cluster.x-k8s.io/a\r", "own/cluster/a"),
            ("ns/cluster/a", "ns/cluster/a"),
            ("cluster/cluster/a", "cluster/cluster/a"),
            ("cluster/md/a", "cluster/a"),
        ] {
            assert_eq!(subject(typed, "own").to_string(), meant, "{typed}");
        }
    }
}
