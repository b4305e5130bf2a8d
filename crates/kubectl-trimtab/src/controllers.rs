//! The four controllers' command lines, less the running of a controller.

use std::{ffi::OsString, process::ExitCode};

use clap::{Command, CommandFactory};
use trimtab_common::cli;

#[derive(Clone, Copy)]
pub enum Controller {
    Endpoints,
    ApiserverEndpoints,
    ServicecidrBootstrap,
    MachineDeployment,
}

impl Controller {
    pub const ALL: [Self; 4] = [
        Self::Endpoints,
        Self::ApiserverEndpoints,
        Self::ServicecidrBootstrap,
        Self::MachineDeployment,
    ];

    /// It also takes the binary's name, which the controllers' messages use.
    pub fn named(word: &str) -> Option<Self> {
        let word = word.strip_prefix("trimtab-").unwrap_or(word);
        Self::ALL.into_iter().find(|it| it.word() == word)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Endpoints => "endpoints",
            Self::ApiserverEndpoints => "apiserver-endpoints",
            Self::ServicecidrBootstrap => "servicecidr-bootstrap",
            Self::MachineDeployment => "machinedeployment",
        }
    }

    /// Its binary's, its chart's and its Lease's name.
    pub fn full_name(self) -> String {
        format!("trimtab-{}", self.word())
    }

    pub fn command(self) -> Command {
        let command = match self {
            Self::Endpoints => trimtab_endpoints::Cli::command(),
            Self::ApiserverEndpoints => trimtab_apiserver_endpoints::Cli::command(),
            Self::ServicecidrBootstrap => trimtab_servicecidr_bootstrap::Cli::command(),
            Self::MachineDeployment => trimtab_machinedeployment::Cli::command(),
        };
        // A flag that is not global is only for running the controller.
        let command = command.mut_args(|flag| {
            let is_hidden = !flag.is_global_set();
            flag.hide(is_hidden)
        });
        command.name(self.word()).subcommand_required(true)
    }

    /// `typed` is what stands before the subcommand, for the help.
    pub fn run(self, typed: &str, args: Vec<OsString>) -> ExitCode {
        let command = self.command().bin_name(typed);
        match self {
            Self::Endpoints => cli::run::<trimtab_endpoints::Cli>(command, args),
            Self::ApiserverEndpoints => cli::run::<trimtab_apiserver_endpoints::Cli>(command, args),
            Self::ServicecidrBootstrap => {
                cli::run::<trimtab_servicecidr_bootstrap::Cli>(command, args)
            }
            Self::MachineDeployment => cli::run::<trimtab_machinedeployment::Cli>(command, args),
        }
    }
}
