//! The command line, and the modes that its flags can add up to.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    str::FromStr,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser};
use trimtab_common::{
    cli::{Program, SharedArgs},
    command::{Namespaces, Output},
    connection,
    hosts::address,
    process,
};

use crate::{
    NAME,
    commands::status,
    controller,
    controller::TrustSettings,
    model::{address::Host, mode::Mode},
};

/// Keeps default/kubernetes leading to the API servers that answer, and only to them.
#[derive(Parser)]
#[command(name = NAME, version)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    authentication: Authentication,
    #[command(flatten)]
    shared: SharedArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show each member, its health, its Lease's age and whether it is published
    Status {
        // Where the instances' Leases are.
        #[command(flatten)]
        namespaces: Namespaces,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
struct Options {
    /// How the API servers are found
    #[arg(long, global = true, value_name = "MODE", default_value = "lease")]
    reconciler: Reconciler,

    /// The address of the API server beside this instance, for lease and master-count
    #[arg(long, global = true, value_name = "IP", value_parser = address)]
    advertise_address: Option<IpAddr>,

    /// The port on which the API servers listen
    #[arg(long, global = true, value_name = "PORT", default_value_t = 6443, value_parser = clap::value_parser!(u16).range(1..))]
    secure_port: u16,

    /// How many API servers there are, for master-count. Default: 1
    #[arg(long, global = true, value_name = "N", allow_negative_numbers = true, value_parser = count)]
    apiserver_count: Option<NonZeroUsize>,

    /// An IP or a DNS name to publish, for static. Repeatable
    #[arg(long, global = true, value_name = "HOST", value_delimiter = ',', value_parser = Host::from_str)]
    address: Vec<Host>,

    /// Check each address on /readyz. Turn it off, for static, where this process cannot reach what it publishes
    #[arg(long, global = true, value_name = "true|false", default_value = "true", num_args = 0..=1,
          require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set,
          value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    health_checks: bool,
}

/// The API server's flags of the same names.
#[derive(Args)]
#[command(next_help_heading = "To keep kube-system/extension-apiserver-authentication, as on kube-apiserver", about = None, long_about = None)]
struct Authentication {
    /// The CAs of client certificates
    #[arg(long, value_name = "PATH")]
    client_ca_file: Option<PathBuf>,
    /// The CAs of front proxies' certificates
    #[arg(long, value_name = "PATH")]
    requestheader_client_ca_file: Option<PathBuf>,
    /// The common names that a front proxy may have
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "requestheader_client_ca_file"
    )]
    requestheader_allowed_names: Vec<String>,
    /// Headers that carry the user's name
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "requestheader_client_ca_file"
    )]
    requestheader_username_headers: Vec<String>,
    /// Headers that carry the user's UID
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "requestheader_client_ca_file"
    )]
    requestheader_uid_headers: Vec<String>,
    /// Headers that carry the user's groups
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "requestheader_client_ca_file"
    )]
    requestheader_group_headers: Vec<String>,
    /// Prefixes of headers that carry more about the user
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "requestheader_client_ca_file"
    )]
    requestheader_extra_headers_prefix: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Reconciler {
    /// One instance beside each API server announces it by a Lease
    Lease,
    /// One instance beside each API server adds it, up to --apiserver-count
    MasterCount,
    /// One elected instance publishes each --address
    Static,
}

pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "expected a whole number of at least 1")
}

impl Options {
    fn mode(&self) -> anyhow::Result<Mode> {
        ensure!(
            self.apiserver_count.is_none() || self.reconciler == Reconciler::MasterCount,
            "--apiserver-count is only for --reconciler master-count"
        );
        if self.reconciler == Reconciler::Static {
            ensure!(
                self.advertise_address.is_none(),
                "--advertise-address is not for --reconciler static: use --address"
            );
            ensure!(
                !self.address.is_empty(),
                "--reconciler static needs at least one --address"
            );
            let mode = Mode::Static {
                hosts: self.address.clone(),
                port: self.secure_port,
                checked: self.health_checks,
            };
            if let Some([one, other]) = mode
                .literal_addresses()
                .1
                .windows(2)
                .find(|pair| pair[0].is_ipv4() != pair[1].is_ipv4())
            {
                bail!(
                    "--address {one} and {other} are of different families, and default/kubernetes has only one"
                );
            }
            return Ok(mode);
        }
        ensure!(
            self.address.is_empty(),
            "--address is only for --reconciler static: use --advertise-address"
        );
        ensure!(
            self.health_checks,
            "--health-checks=false is only for --reconciler static"
        );
        let ip = self
            .advertise_address
            .context("--advertise-address is required, unless --reconciler is static")?;
        let count = match self.reconciler {
            Reconciler::MasterCount => self.apiserver_count.or(Some(NonZeroUsize::MIN)),
            _ => None,
        };
        Ok(Mode::Beside {
            own: SocketAddr::new(ip, self.secure_port),
            count,
        })
    }
}

impl Authentication {
    fn settings(self) -> TrustSettings {
        let mut lists = BTreeMap::new();
        if self.requestheader_client_ca_file.is_some() {
            lists.extend([
                (
                    "requestheader-allowed-names",
                    self.requestheader_allowed_names,
                ),
                (
                    "requestheader-username-headers",
                    self.requestheader_username_headers,
                ),
                (
                    "requestheader-group-headers",
                    self.requestheader_group_headers,
                ),
                (
                    "requestheader-extra-headers-prefix",
                    self.requestheader_extra_headers_prefix,
                ),
            ]);
            // As upstream, which writes this key only when it has entries.
            if !self.requestheader_uid_headers.is_empty() {
                lists.insert("requestheader-uid-headers", self.requestheader_uid_headers);
            }
        }
        for list in lists.values_mut() {
            list.iter_mut()
                .for_each(|entry| *entry = entry.trim().to_owned());
            list.retain(|entry| !entry.is_empty());
        }
        let files = [
            ("client-ca-file", self.client_ca_file),
            (
                "requestheader-client-ca-file",
                self.requestheader_client_ca_file,
            ),
        ];
        TrustSettings {
            files: files
                .into_iter()
                .filter_map(|(key, path)| Some((key, path?)))
                .collect(),
            lists,
        }
    }
}

impl Program for Cli {
    fn shared(&self) -> &SharedArgs {
        &self.shared
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(Command::Status { namespaces, output }) = &self.command {
            let api = connection::connect(&self.shared, NAME).await?;
            let named = status::StaticHosts {
                hosts: &self.options.address,
                port: self.options.secure_port,
                checked: self.options.health_checks,
            };
            let namespace =
                namespaces.or(self.shared.leader_elect_namespace.as_deref().unwrap_or(""));
            output.print(&status::report(&api, namespace, &named).await?)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mode = self.options.mode()?;
        let trust = controller::TrustFiles::load(self.authentication.settings())?;
        // An instance beside each server is always active.
        let mut shared = self.shared;
        shared.leader_elect &= matches!(mode, Mode::Static { .. });
        let mut cleanup = None;
        let set_up = async |process: &process::Process| {
            cleanup = controller::set_up(process, mode, trust, shared.dry_run).await?;
            Ok(())
        };
        let outcome = process::serve(NAME, &shared, set_up).await;
        if let Some(cleanup) = cleanup {
            cleanup.run().await;
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }
}
