//! The command line.

use std::{num::NonZeroUsize, process::ExitCode};

use clap::{Args, Parser, Subcommand, ValueEnum};
use regex::Regex;
use trimtab_common::{
    cli,
    cli::{Program, SharedArgs},
    client::ServerUrl,
    command::Output,
    names::is_label_value,
    process,
};

use crate::{
    NAME,
    commands::{check, plan, rollout, status},
    controller,
    plan::{
        machine::node::AdditionalSync,
        settings::{Controller, Settings},
    },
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
    /// Show who leads, whether Cluster API's manager runs too, each rollout, and what is stalled
    Status(Survey),
    /// Show what applying a manifest would do to the machines, without applying it
    Plan(plan::Args),
    /// Follow, inspect, approve, release, undo, pause or resume a rollout
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Say whether Trimtab can take over from Cluster API's manager. Exits 0 if so, 1 if not, 2 on an error
    Check(Survey),
}

/// The flags of a subcommand that looks at many objects.
#[derive(Args)]
struct Survey {
    /// Look at every namespace, whatever --namespace says
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

impl Survey {
    fn settings(&self, options: &Options) -> Settings {
        let mut settings = options.settings();
        if self.all_namespaces {
            settings.namespace.clear();
        }
        settings
    }
}

#[derive(Args, Clone)]
pub(crate) struct Options {
    /// Keep to one namespace. Default: all of them, or for plan and rollout the client's own
    #[arg(long, short, global = true, value_name = "NAME", value_parser = cli::namespace)]
    pub namespace: Option<String>,

    /// Keep only objects whose label cluster.x-k8s.io/watch-filter has this value, beside Cluster API's manager
    #[arg(long, global = true, value_name = "VALUE", value_parser = filter)]
    pub watch_filter: Option<String>,

    /// Which controllers to run: machinedeployment, machineset, machine, cluster, machinehealthcheck, clusterresourceset, safeguards, or all
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = cli::listed::<Controller>,
          default_value = "machinedeployment,machineset,machine")]
    pub controllers: Vec<Controller>,

    /// Cluster API's manager stays, pinned to an empty namespace, to serve its webhooks: act unless it is seen to write
    #[arg(
        long,
        global = true,
        value_name = "ROLE",
        conflicts_with = "watch_filter"
    )]
    pub upstream_manager: Option<UpstreamManager>,

    /// Also copy a Machine's labels to its Node if their keys match any of these regular expressions
    #[arg(long, value_name = "REGEXES", value_delimiter = ',', value_parser = key_pattern)]
    pub additional_sync_machine_labels: Vec<Regex>,

    /// Also copy a Machine's annotations to its Node if their keys match any of these regular expressions
    #[arg(long, value_name = "REGEXES", value_delimiter = ',', value_parser = key_pattern)]
    pub additional_sync_machine_annotations: Vec<Regex>,

    /// Where the safeguards send the checks of RolloutPolicies
    #[arg(long, value_name = "URL", value_parser = prometheus_url)]
    pub prometheus_url: Option<ServerUrl>,

    /// Objects in progress at once, for each controller, from 1 to 1000
    #[arg(long, value_name = "N", default_value = "32", value_parser = workers)]
    pub workers: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum UpstreamManager {
    WebhooksOnly,
}

impl Options {
    fn settings(&self) -> Settings {
        Settings {
            namespace: self.namespace.clone().unwrap_or_default(),
            watch_filter: self.watch_filter.clone(),
            controllers: self.controllers.clone(),
            workers: self.workers,
            prometheus: self.prometheus_url.clone(),
            webhooks_only: self.upstream_manager == Some(UpstreamManager::WebhooksOnly),
            additional_sync: AdditionalSync {
                labels: self.additional_sync_machine_labels.clone(),
                annotations: self.additional_sync_machine_annotations.clone(),
            },
        }
    }
}

fn key_pattern(text: &str) -> Result<Regex, String> {
    match text.trim() {
        "" => Err("an empty pattern would match every key: write .* to ask for that".into()),
        pattern => Regex::new(pattern).map_err(|error| {
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .to_owned()
        }),
    }
}

fn filter(text: &str) -> Result<String, &'static str> {
    let value = text.trim();
    if value.is_empty() || !is_label_value(value) {
        return Err("expected a label value: 1 to 63 letters, digits and inner -_.");
    }
    Ok(value.to_owned())
}

fn prometheus_url(text: &str) -> Result<ServerUrl, &'static str> {
    let url = text.parse().ok().filter(|_| text.contains("://"));
    url.ok_or("expected a URL with no credentials and no query, such as http://prometheus.monitoring:9090")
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
            Some(Command::Plan(args)) => {
                plan::run(&args, &self.shared, self.options.namespace.as_deref())
                    .await
                    .map(|()| ExitCode::SUCCESS)
            }
            Some(Command::Rollout(command)) => {
                command
                    .run(&self.shared, self.options.namespace.as_deref())
                    .await
            }
            Some(Command::Status(survey)) => {
                let report = status::run(&self.shared, &survey.settings(&self.options)).await?;
                survey.output.print(&report)?;
                Ok(ExitCode::SUCCESS)
            }
            Some(Command::Check(survey)) => {
                let report = check::run(&self.shared, &survey.settings(&self.options)).await?;
                survey.output.print(&report)?;
                Ok(ExitCode::from(u8::from(!report.can_take_over)))
            }
            None => {
                let set_up = async |process: &process::Process| {
                    controller::set_up(process, self.options.settings());
                    Ok(())
                };
                process::serve(NAME, &self.shared, set_up)
                    .await
                    .map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
