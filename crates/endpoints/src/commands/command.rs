//! The subcommands as they are typed.

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use clap::{Args, Subcommand};
use trimtab_common::{
    Api, cli,
    cli::SharedArgs,
    command::{Namespaces, ObjectName, Outcome, Outcomes, Output},
    connection,
    text::one_line,
};

use super::{adopt, adopted, diff, explain, handover::Handover, lookup, release, status};
use crate::{
    NAME,
    plan::{Controller, Settings, outage::GuardSettings},
};

#[derive(Subcommand)]
pub enum Command {
    /// Show who leads, whether kube-controller-manager runs too, which Services are adopted or differ, and each policy
    Status(Common),
    /// Compare the cluster with what Trimtab would write. Exit status: 0 the same, 1 different, 2 failed
    Diff(Common),
    /// Say what is published for a Service, and why each Pod is or is not behind it
    Explain {
        /// The Service: NAME, svc/NAME or NAMESPACE/NAME
        service: ObjectName,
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
        /// Release every adopted Service of the namespace, or with -A of the cluster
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
    ) -> anyhow::Result<ExitCode> {
        let api = connection::connect(shared, NAME).await?;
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
                output.print(&report.await?)?;
            }
            Self::Diff(Common { namespaces, output }) => {
                let report =
                    diff::run(&api, namespaces.or(""), controllers, settings, guard).await?;
                eprintln!("{}", report.summary());
                output.print(&report)?;
                return Ok(ExitCode::from(u8::from(!report.services.is_empty())));
            }
            Self::Explain { service, common } => {
                let key = lookup::service_key(&api, &service, &common.namespaces).await?;
                let report = explain::run(&api, &key, settings, guard).await?;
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
            } => release_all(&api, &options, shared.dry_run).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// One Service that cannot be released does not stop the others.
async fn release_all(api: &Api, options: &HandoverOptions, dry_run: bool) -> anyhow::Result<()> {
    let namespace = options.common.namespaces.or(api.namespace());
    let services = adopted::list(api, namespace).await?;
    if services.is_empty() {
        match namespace {
            "" => eprintln!("no Service is adopted"),
            _ => eprintln!("no Service is adopted in namespace {namespace}; -A looks at all"),
        }
    }
    let mut released = Vec::new();
    for (position, adopted) in services.iter().enumerate() {
        let key = &adopted.service;
        eprintln!("releasing {key}, {} of {}", position + 1, services.len());
        match release::run(&Handover::new(api, key, options.timeout, dry_run)).await {
            Ok(message) => released.push(Outcome::new(key, message)),
            Err(error) => eprintln!("{}", one_line(&format!("{error:#}"))),
        }
    }
    let failed = services.len() - released.len();
    options.common.output.print(&Outcomes(released))?;
    if failed > 0 {
        bail!("{failed} of {} Services were not released", services.len());
    }
    Ok(())
}
