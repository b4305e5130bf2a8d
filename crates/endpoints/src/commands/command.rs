//! The subcommands as they are typed, and the form of their results.

use std::process::ExitCode;

use clap::{Args, Subcommand, ValueEnum};
use trimtab_common::{Key, cli, cli::SharedArgs, connection};

use super::{diff, explain, handover};
use crate::{
    NAME,
    plan::{Controller, Settings},
};

#[derive(Subcommand)]
pub enum Command {
    /// Compare the cluster with what Trimtab would write. Exit status: 0 the same, 1 different, 2 failed
    Diff {
        /// Look only at this namespace
        #[arg(long, short, value_name = "NAME", value_parser = cli::namespace)]
        namespace: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Say why each Pod is, or is not, behind a Service
    Explain {
        /// The Service
        #[arg(value_name = "NAMESPACE/SERVICE")]
        service: Key,
        #[command(flatten)]
        output: Output,
    },
    /// Move a live Service from kube-controller-manager to Trimtab
    Adopt(handover::Target),
    /// Move a live Service back to kube-controller-manager
    Release(handover::Target),
}

#[derive(Args)]
pub struct Output {
    /// The form of the result
    #[arg(
        long = "output",
        short = 'o',
        value_name = "FORMAT",
        default_value = "text"
    )]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    fn print(&self, report: &(impl serde::Serialize + std::fmt::Display)) -> anyhow::Result<()> {
        let text = if self.format == Format::Json {
            serde_json::to_string_pretty(report)?
        } else {
            report.to_string()
        };
        if !text.is_empty() {
            cli::print(text.trim_end());
        }
        Ok(())
    }
}

impl Command {
    pub(crate) async fn run(
        self,
        shared: &SharedArgs,
        controllers: &[Controller],
        settings: Settings,
    ) -> anyhow::Result<ExitCode> {
        let api = connection::connect(shared, NAME).await?;
        match self {
            Self::Diff { namespace, output } => {
                let report = diff::run(&api, namespace.as_deref(), controllers, settings).await?;
                output.print(&report)?;
                return Ok(ExitCode::from(u8::from(!report.services.is_empty())));
            }
            Self::Explain { service, output } => {
                output.print(&explain::run(&api, &service, settings).await?)?;
            }
            Self::Adopt(target) => handover::adopt(&api, &target, shared.dry_run).await?,
            Self::Release(target) => handover::release(&api, &target, shared.dry_run).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
