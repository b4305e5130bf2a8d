//! Which deployments a subcommand is about.

use anyhow::{bail, ensure};
use clap::{ArgGroup, Args};
use trimtab_common::{Api, ApiError, Key, command::Output, text::one_line};

use super::tree::DeploymentTree;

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

/// One deployment, or many.
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Targets {
    /// The MachineDeployment
    #[arg(value_name = "[NAMESPACE/]NAME", group = "which")]
    name: Option<String>,
    /// Each guarded deployment that matches this label selector
    #[arg(long, short = 'l', value_name = "SELECTOR", group = "which")]
    selector: Option<String>,
    /// Each guarded deployment of the namespace
    #[arg(long, group = "which")]
    all: bool,
    /// With --selector or --all: in every namespace
    #[arg(long, short = 'A', conflicts_with = "name")]
    all_namespaces: bool,
    #[command(flatten)]
    pub(super) output: Output,
}

fn key(name: &str, namespace: &str) -> Key {
    // kubectl's habit is KIND/NAME.
    let kinds = [
        "machinedeployment/",
        "md/",
        "machinedeployment.cluster.x-k8s.io/",
    ];
    let name = kinds
        .iter()
        .find_map(|kind| name.strip_prefix(kind))
        .unwrap_or(name);
    name.parse().unwrap_or_else(|_| Key::new(namespace, name))
}

impl Target {
    pub(super) fn key(&self, namespace: &str) -> Key {
        key(&self.name, namespace)
    }
}

impl Targets {
    /// The deployment that is asked for by name, if one is.
    pub(super) fn key(&self, namespace: &str) -> Option<Key> {
        self.name.as_ref().map(|name| key(name, namespace))
    }

    /// Where they are; empty for every namespace.
    pub(super) fn namespace(&self, default: &str) -> String {
        match self.key(default) {
            Some(key) => key.namespace.to_string(),
            None if self.all_namespaces => String::new(),
            None => default.to_owned(),
        }
    }

    pub(super) async fn read(
        &self,
        api: &Api,
        namespace: &str,
    ) -> anyhow::Result<Vec<DeploymentTree>> {
        if let Some(key) = self.key(namespace) {
            return Ok(vec![DeploymentTree::read(api, &key).await?]);
        }
        let selector = self.selector.as_deref().map(str::trim);
        // As when a script's variable is unset.
        ensure!(
            selector != Some(""),
            "the selector is empty: use --all to take every deployment"
        );
        DeploymentTree::list(api, &self.namespace(namespace), selector).await
    }
}

/// Calls `act` on `tree`, and on a new reading of it for as long as that answers none or meets a conflict.
pub(super) async fn until_written<T>(
    api: &Api,
    mut tree: DeploymentTree,
    act: impl AsyncFn(&DeploymentTree) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let key = Key::of(&tree.deployment);
    for _ in 0..ATTEMPTS {
        match act(&tree).await {
            Ok(Some(outcome)) => return Ok(outcome),
            Err(error) if !error.downcast_ref().is_some_and(ApiError::is_conflict) => {
                return Err(error);
            }
            _ => tree = DeploymentTree::read(api, &key).await?,
        }
    }
    bail!("{key} keeps changing: try again")
}

/// The errors of a subcommand over many deployments. One that fails does not stop the others.
#[derive(Default)]
pub(super) struct Failures(usize);

impl Failures {
    pub(super) fn note(&mut self, key: &Key, error: &anyhow::Error) {
        eprintln!("error: {}", one_line(&format!("{key}: {error:#}")));
        self.0 += 1;
    }

    pub(super) fn into_result(self, done: &str) -> anyhow::Result<()> {
        ensure!(self.0 == 0, "{} deployments were not {done}", self.0);
        Ok(())
    }
}
