//! The command line.

use std::{num::NonZeroUsize, process::ExitCode};

use clap::{Args, Parser, Subcommand, ValueEnum};
use trimtab_common::{
    cli::{self, Program, SharedArgs},
    names::is_label_value,
    process,
};

use crate::{
    NAME,
    commands::{plan, rollout},
    controller,
};

/// Rolls Cluster API Machines out within their surge and availability bounds.
#[derive(Parser)]
#[command(name = NAME, version)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shared: SharedArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show what applying a manifest would do to the machines, without applying it
    Plan(plan::Args),
    /// Follow, inspect, undo, pause or resume a rollout
    #[command(subcommand)]
    Rollout(rollout::Command),
}

#[derive(Args, Clone)]
pub(crate) struct Options {
    /// Keep to one namespace. Default: all of them, or for a subcommand the client's own
    #[arg(long, short, global = true, value_name = "NAME", value_parser = cli::namespace)]
    pub namespace: Option<String>,

    /// Keep only objects whose label cluster.x-k8s.io/watch-filter has this value, beside Cluster API's manager
    #[arg(long, global = true, value_name = "VALUE", value_parser = filter)]
    pub watch_filter: Option<String>,

    /// Which controllers to run: machinedeployment, machineset, machine, cluster
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = cli::listed::<Part>,
          default_value = "machinedeployment,machineset,machine")]
    pub controllers: Vec<Part>,

    /// Objects in progress at once, for each controller, from 1 to 1000
    #[arg(long, value_name = "N", default_value = "32", value_parser = workers)]
    pub workers: NonZeroUsize,
}

/// One of the four controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Part {
    MachineDeployment,
    MachineSet,
    Machine,
    Cluster,
}

fn filter(text: &str) -> Result<String, &'static str> {
    let value = text.trim();
    (!value.is_empty() && is_label_value(value))
        .then(|| value.to_owned())
        .ok_or("expected a label value: 1 to 63 letters, digits and inner -_.")
}

fn workers(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|count: &NonZeroUsize| count.get() <= 1000)
        .ok_or("expected a number from 1 to 1000")
}

impl Program for Cli {
    fn shared(&self) -> &SharedArgs {
        &self.shared
    }

    fn failure(&self) -> ExitCode {
        ExitCode::from(if self.command.is_some() { 2 } else { 1 })
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Some(Command::Plan(args)) => plan::run(&args, &self.shared, &self.options)
                .await
                .map(|()| ExitCode::SUCCESS),
            Some(Command::Rollout(command)) => command.run(&self.shared, &self.options).await,
            None => {
                let set_up = async |process: &process::Process| {
                    controller::set_up(process, &self.options);
                    Ok(())
                };
                process::serve(NAME, &self.shared, set_up)
                    .await
                    .map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
