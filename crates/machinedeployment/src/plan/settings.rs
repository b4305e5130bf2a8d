//! What the command line tells the controllers.

use std::num::NonZeroUsize;

use clap::ValueEnum;

use super::machine::node::AdditionalSync;

/// A name in `--controllers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Controller {
    MachineDeployment,
    MachineSet,
    Machine,
    Cluster,
    MachineHealthCheck,
    ClusterResourceSet,
    Safeguards,
    All,
}

pub struct Settings {
    /// Empty for all namespaces.
    pub namespace: String,
    pub watch_filter: Option<String>,
    pub controllers: Vec<Controller>,
    pub workers: NonZeroUsize,
    /// `--upstream-manager=webhooks-only`
    pub webhooks_only: bool,
    pub additional_sync: AdditionalSync,
    pub prometheus: Option<trimtab_common::client::ServerUrl>,
}

impl Settings {
    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller) || self.controllers.contains(&Controller::All)
    }

    /// Whether it runs any controller that stands in for one of Cluster API's manager.
    pub fn runs_machine_controllers(&self) -> bool {
        self.controllers
            .iter()
            .any(|it| *it != Controller::Safeguards)
    }

    /// The manager's health checks pass over a Machine with the annotation `cluster.x-k8s.io/paused`, which
    /// is how Trimtab keeps the manager off its own. So beside it Trimtab checks its own.
    pub fn checks_health(&self) -> bool {
        self.runs(Controller::MachineHealthCheck)
            || self.watch_filter.is_some() && self.runs(Controller::Machine)
    }
}
