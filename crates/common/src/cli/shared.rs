//! The flags that every binary takes.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};
use tracing_subscriber::EnvFilter;

use super::{Timing, namespace};
use crate::client::ServerUrl;

/// The flags that every binary takes, before or after a subcommand.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Shared flags", about = None, long_about = None)]
pub struct SharedArgs {
    /// The kubeconfig to use. Default: `KUBECONFIG`, `~/.kube/config`, then the Pod's service account
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// An API server to use in place of the kubeconfig's. Repeat it in order of preference: the load
    /// balancer first, then single servers
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',')]
    pub api_server: Vec<ServerUrl>,

    /// Write only while holding the controller's Lease
    #[arg(long, global = true, value_name = "true|false", default_value = "true", num_args = 0..=1,
          require_equals = true, default_missing_value = "true", action = ArgAction::Set,
          value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub leader_elect: bool,

    /// The namespace of the controller's Leases. Default: the client's own namespace
    #[arg(long, global = true, value_name = "NAME", value_parser = namespace)]
    pub leader_elect_namespace: Option<String>,

    /// Where to serve /metrics, /healthz and /readyz; `:PORT` for every address. Default: nowhere
    #[arg(long, global = true, value_name = "HOST:PORT", value_parser = listen_address)]
    pub http_address: Option<ListenAddress>,

    /// Write nothing, not even a Lease or an Event; log and count each change instead
    #[arg(long, global = true, value_name = "true|false", default_value = "false", num_args = 0..=1,
          require_equals = true, default_missing_value = "true", action = ArgAction::Set,
          value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub dry_run: bool,

    /// The form of log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// A level (error, warn, info, debug, trace), or a filter such as `warn,trimtab_common=debug`
    #[arg(long, global = true, value_name = "FILTER", default_value = "info", value_parser = log_filter)]
    pub log_level: String,

    #[command(flatten)]
    pub(crate) timing: Timing,
}

/// Addresses of which the first that can be bound is listened at.
#[derive(Clone, Debug)]
pub struct ListenAddress(pub(crate) Vec<SocketAddr>);

/// The form of log lines.
#[derive(Clone, Copy, Debug, ValueEnum)]
#[expect(missing_docs, reason = "a doc comment would turn up in --help")]
pub enum LogFormat {
    Text,
    Json,
}

fn log_filter(text: &str) -> Result<String, String> {
    // A bare word that is no level would be taken for a module, and silence the whole log.
    for directive in text
        .split(',')
        .map(str::trim)
        .filter(|directive| !directive.contains('='))
    {
        if directive
            .parse::<tracing::level_filters::LevelFilter>()
            .is_err()
        {
            return Err(format!(
                "{directive:?} is not one of off, error, warn, info, debug, trace"
            ));
        }
    }
    let filter = text.replace(' ', "");
    EnvFilter::try_new(&filter)
        .map(|_| filter)
        .map_err(|error| error.to_string())
}

fn listen_address(text: &str) -> Result<ListenAddress, String> {
    let text = text.trim();
    // `[::]` takes both families, on a host that has IPv6 at all.
    let hosts = if text.starts_with(':') {
        &["[::]", "0.0.0.0"][..]
    } else {
        &[""]
    };
    let addresses = hosts
        .iter()
        .map(|host| format!("{host}{text}").to_socket_addrs());
    let addresses: Result<Vec<_>, _> = addresses.collect();
    let addresses = addresses.map_err(|error| format!("expected HOST:PORT: {error}"))?;
    Ok(ListenAddress(addresses.into_iter().flatten().collect()))
}
