//! The command line.

use std::{num::NonZeroUsize, process::ExitCode, time::Duration};

use clap::{
    ArgAction, Args, Parser,
    builder::{BoolishValueParser, RangedU64ValueParser},
};
use ipnet::IpNet;
use trimtab_common::{
    cli,
    cli::{Program, SharedArgs},
    process,
    reconciler::WorkerOptions,
};

use crate::{
    NAME,
    commands::Command,
    controller,
    plan::{Controller, Scope, Settings, outage::GuardSettings, policy::AllowedRanges},
};

/// Keeps every Service's Endpoints and EndpointSlices following its Pods.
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

#[derive(Args)]
pub(crate) struct Options {
    /// Which of the three controllers to run
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',', value_parser = cli::listed::<Controller>,
          default_value = "endpoints,endpointslice,mirroring")]
    controllers: Vec<Controller>,

    /// Which Services to keep
    #[arg(long, global = true, value_name = "WHICH", default_value = "all")]
    services: Scope,

    /// The most endpoints in a slice made from Pods, from 1 to 1000
    #[arg(long, global = true, value_name = "N", default_value_t = 100, value_parser = up_to_1000())]
    max_endpoints_per_slice: usize,

    /// The most addresses mirrored from one subset of an Endpoints, from 1 to 1000
    #[arg(long, global = true, value_name = "N", default_value_t = 1000, value_parser = up_to_1000())]
    mirroring_max_endpoints_per_subset: usize,

    /// A range in which EndpointPolicies may publish and check outside addresses. Repeatable. Default: none
    #[arg(long, global = true, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    external_cidr: Vec<IpNet>,

    /// While more than this share of the Nodes is Ready=Unknown, keep their Pods published. From 1 to 99. Default: off
    #[arg(long, global = true, value_name = "PERCENT", value_parser = percent)]
    node_outage_guard: Option<usize>,

    /// The longest that the Node outage guard holds
    #[arg(long, global = true, value_name = "DURATION", default_value = "15m", value_parser = cli::duration)]
    node_outage_timeout: Duration,

    /// Check each Node's kubelet port, and withdraw the Pods of a Node that falls silent within 3 s
    #[arg(long, global = true, value_name = "true|false", default_value = "false", num_args = 0..=1,
          require_equals = true, default_missing_value = "true", action = ArgAction::Set,
          value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    node_check: bool,

    /// Services in progress at once, for each controller, from 1 to 1000
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = up_to_1000())]
    workers: usize,

    /// Wait this long after a Pod changes, so that more changes share one write
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = cli::duration)]
    pub batch_period: Duration,

    /// Time between checks of every Service against the cache; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = cli::duration)]
    pub resync_period: Duration,
}

fn up_to_1000() -> RangedU64ValueParser<usize> {
    (1..=1000).into()
}

fn range(text: &str) -> Result<IpNet, String> {
    let range: IpNet = text.trim().parse().map_err(
        |_| "expected a range such as 203.0.113.0/24, or 203.0.113.7/32 for one address",
    )?;
    if range != range.trunc() {
        return Err(format!(
            "it has host bits set: write {}, or {} for that one address",
            range.trunc(),
            IpNet::from(range.addr())
        ));
    }
    Ok(range)
}

fn percent(text: &str) -> Result<usize, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|it| (1..=99).contains(it))
        .ok_or("expected a whole percentage from 1 to 99")
}

impl Options {
    pub fn guard(&self) -> Option<GuardSettings> {
        self.node_outage_guard.map(|percent| GuardSettings {
            percent,
            timeout: self.node_outage_timeout,
        })
    }

    pub fn settings(&self) -> Settings {
        Settings {
            scope: self.services,
            slice_size: self.max_endpoints_per_slice,
            mirror_size: self.mirroring_max_endpoints_per_subset,
        }
    }

    /// Mirroring is for Services without Pods, which `--services annotated` leaves to upstream.
    pub fn controllers(&self) -> Vec<Controller> {
        let runs = |controller: &Controller| {
            self.controllers.contains(controller)
                && (*controller != Controller::Mirror || self.services == Scope::All)
        };
        Controller::ALL.into_iter().filter(runs).collect()
    }

    pub fn workers(&self) -> NonZeroUsize {
        NonZeroUsize::new(self.workers).unwrap_or(NonZeroUsize::MIN)
    }
}

impl Program for Cli {
    fn shared(&self) -> &SharedArgs {
        &self.shared
    }

    fn failure(&self) -> ExitCode {
        ExitCode::from(if self.command.is_some() { 2 } else { 1 })
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(
            !self.options.controllers().is_empty(),
            "--controllers mirroring has nothing to do under --services annotated"
        );
        if let Some(command) = self.command {
            return command
                .run(
                    &self.shared,
                    &self.options.controllers(),
                    self.options.settings(),
                    self.options.guard(),
                    AllowedRanges(self.options.external_cidr.clone()),
                )
                .await;
        }
        let set_up = async |process: &process::Process| {
            let options = &self.options;
            controller::set_up(
                process,
                &controller::Config {
                    controllers: options.controllers(),
                    settings: options.settings(),
                    guard: options.guard(),
                    checks_nodes: options.node_check,
                    allowed: AllowedRanges(options.external_cidr.clone()),
                    workers: WorkerOptions {
                        workers: options.workers(),
                        resync: options.resync_period,
                    },
                    batch_period: options.batch_period,
                    dry_run: self.shared.dry_run,
                    is_elected: self.shared.leader_elect,
                },
            )
        };
        process::serve(NAME, &self.shared, set_up)
            .await
            .map(|()| ExitCode::SUCCESS)
    }
}
