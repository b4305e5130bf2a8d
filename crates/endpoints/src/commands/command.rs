//! The subcommands as they are typed.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::{Args, Subcommand};
use trimtab_common::{
    Api, cli,
    cli::SharedArgs,
    command::{Leaders, Namespaces, ObjectName, Outcome, Output},
    connection,
};

use super::{
    adopt, diff, explain, handover::Handover, lookup, preview, release, release_all, status,
};
use crate::{
    NAME,
    plan::{Controller, Settings, outage::GuardSettings, policy::AllowedRanges},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show who leads, whether kube-controller-manager runs too, which Services are adopted or differ, and each policy. Exit status: 1 if nobody keeps Services that depend on Trimtab
    Status(Common),
    /// Compare the cluster with what Trimtab would write. Exit status: 0 the same, 1 different, 2 failed
    Diff(Common),
    /// Say what is published for a Service, and why each Pod is or is not behind it
    Explain {
        /// The Service: NAME, svc/NAME or NAMESPACE/NAME
        #[arg(required_unless_present = "filename")]
        service: Option<ObjectName>,
        /// Show what the EndpointPolicies in this file would publish; - is standard input. Exit status: 1 if one would not be Ready
        #[arg(long, short, value_name = "FILE", conflicts_with = "service")]
        filename: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Move a live Service from kube-controller-manager to Trimtab
    Adopt {
        /// The Service: NAME, svc/NAME or NAMESPACE/NAME
        service: ObjectName,
        #[command(flatten)]
        options: HandoverOptions,
    },
    /// Move a live Service back to kube-controller-manager
    Release {
        /// The Service: NAME, svc/NAME or NAMESPACE/NAME
        #[arg(required_unless_present = "all")]
        service: Option<ObjectName>,
        /// Release every adopted Service of the namespace, or with -A of the cluster. Exit status: 1 if one is left because it follows an EndpointPolicy
        #[arg(long, conflicts_with = "service")]
        all: bool,
        #[command(flatten)]
        options: HandoverOptions,
    },
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct HandoverOptions {
    #[command(flatten)]
    common: Common,
    /// How long to wait for the controllers to finish the move
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cli::duration)]
    timeout: Duration,
}

impl Command {
    pub(crate) async fn run(
        self,
        shared: &SharedArgs,
        controllers: &[Controller],
        settings: Settings,
        guard: Option<GuardSettings>,
        allowed: AllowedRanges,
    ) -> anyhow::Result<ExitCode> {
        let api = connection::connect(shared, NAME).await?;
        let guard = match (guard, &self) {
            (None, Self::Status(_) | Self::Diff(_) | Self::Explain { .. }) => {
                leaders_guard(&api, shared).await
            }
            _ => guard,
        };
        match self {
            Self::Status(Common { namespaces, output }) => {
                let report = status::run(
                    &api,
                    shared,
                    namespaces.or(""),
                    controllers,
                    settings,
                    guard,
                );
                let report = report.await?;
                output.print(&report)?;
                return Ok(ExitCode::from(u8::from(report.unkept.is_some())));
            }
            Self::Diff(Common { namespaces, output }) => {
                let report =
                    diff::run(&api, namespaces.or(""), controllers, settings, guard).await?;
                eprintln!("{}", report.summary());
                output.print(&report)?;
                return Ok(ExitCode::from(u8::from(!report.services.is_empty())));
            }
            Self::Explain {
                service: None,
                filename,
                common,
            } => {
                let namespaces = &common.namespaces;
                ensure!(
                    !namespaces.all_namespaces,
                    "a policy belongs to one namespace: use -n in place of -A"
                );
                let file = filename.unwrap_or_default();
                let namespace = namespaces.namespace.as_deref();
                let previews = preview::run(&api, shared, &file, namespace, guard, allowed).await?;
                common.output.print(&previews)?;
                return Ok(ExitCode::from(u8::from(!previews.are_ready())));
            }
            Self::Explain {
                service: Some(service),
                common,
                ..
            } => {
                let key = lookup::service_key(&api, &service, &common.namespaces).await?;
                let report = explain::run(&api, shared, &key, settings, guard).await?;
                common.output.print(&report)?;
            }
            Self::Adopt { service, options } => {
                let key = lookup::service_key(&api, &service, &options.common.namespaces).await?;
                let handover = Handover::new(&api, &key, options.timeout, shared.dry_run);
                let message = adopt::run(&handover).await?;
                options.common.output.print(&Outcome::new(&key, message))?;
            }
            Self::Release {
                service: Some(service),
                options,
                ..
            } => {
                let key = lookup::service_key(&api, &service, &options.common.namespaces).await?;
                let handover = Handover::new(&api, &key, options.timeout, shared.dry_run);
                let message = release::run(&handover).await?;
                options.common.output.print(&Outcome::new(&key, message))?;
            }
            Self::Release {
                service: None,
                options,
                ..
            } => {
                let Common { namespaces, output } = options.common;
                let namespace = namespaces.or(api.namespace());
                let is_complete =
                    release_all::run(&api, shared, namespace, options.timeout, output).await?;
                return Ok(ExitCode::from(u8::from(!is_complete)));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// None too for a user who may not read the leader's Lease.
async fn leaders_guard(api: &Api, shared: &SharedArgs) -> Option<GuardSettings> {
    let namespace = shared.leader_elect_namespace.as_deref();
    let leaders = Leaders::read(api, NAME, namespace).await.ok()?;
    let value = |flag| leaders.values_of(flag).next();
    Some(GuardSettings {
        percent: value("--node-outage-guard")?
            .parse()
            .ok()
            .filter(|it| *it < 100)?,
        timeout: cli::duration(value("--node-outage-timeout")?).ok()?,
    })
}
