//! The command line.

use std::{process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};
use ipnet::IpNet;
use trimtab_common::{
    cli,
    cli::{Program, SharedArgs},
    command::{Namespaces, Output},
    connection, process,
};

use crate::{NAME, commands::status, controller, model};

/// Creates the default ServiceCIDR and the system namespaces, and grows the Service range before it runs out.
#[derive(Parser)]
#[command(name = NAME, version)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    /// The API servers' flag of the same name: one range, or one of each family. Without it the default
    /// ServiceCIDR is left to the API server
    #[arg(long, global = true, value_name = "CIDR[,CIDR]", value_parser = ranges)]
    service_cluster_ip_range: Option<Ranges>,

    /// Do only the bootstrap, and exit 0 as soon as Services can be created
    #[arg(long)]
    once: bool,

    /// With --once: how long to try. Default: 1m
    #[arg(long, value_name = "DURATION", value_parser = cli::duration, requires = "once")]
    timeout: Option<Duration>,

    #[command(flatten)]
    shared: SharedArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show how full each range and each family is
    Status {
        // As in kubectl, these are taken for cluster-scoped kinds too, and change nothing.
        #[command(flatten)]
        _namespaces: Namespaces,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Clone, Debug, PartialEq)]
struct Ranges(Vec<IpNet>);

fn ranges(text: &str) -> Result<Ranges, String> {
    let ranges = text
        .split(',')
        .map(model::parse_range)
        .collect::<Result<Vec<_>, _>>()?;
    match ranges[..] {
        [one, other] if model::Family::of(one.addr()) == model::Family::of(other.addr()) => {
            Err(format!(
                "{one} and {other} are of the same family: give one range, or one IPv4 and one IPv6"
            ))
        }
        [_] | [_, _] => Ok(Ranges(ranges)),
        _ => Err("give one range, or one IPv4 and one IPv6".into()),
    }
}

impl Program for Cli {
    fn shared(&self) -> &SharedArgs {
        &self.shared
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        let default = self.service_cluster_ip_range.map(|ranges| ranges.0);
        let set_up = async |process: &process::Process| {
            controller::set_up(process, default, self.once).await
        };
        match self.command {
            Some(Command::Status { output, .. }) => {
                let api = connection::connect(&self.shared, NAME).await?;
                output.print(&status::report(&api).await?)?;
            }
            None if self.once => {
                process::serve_until_ready(
                    NAME,
                    &self.shared,
                    self.timeout.unwrap_or(Duration::from_mins(1)),
                    set_up,
                )
                .await?;
            }
            None => process::serve(NAME, &self.shared, set_up).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_as_people_type_them() {
        let clean = ranges("10.96.0.0/16,fd00:a::/108").unwrap();
        assert_eq!(ranges(" 10.96.0.0/16 , FD00:A:0::/108\n").unwrap(), clean);
        for (typed, rule) in [
            ("10.96.0.0", "\"10.96.0.0\" is not a range"),
            ("10.96.0.0/33", "is not a range"),
            ("010.96.0.0/16", "is not a range"),
            ("10.96.0.0/16,", "\"\" is not a range"),
            (
                "10.96.0.1/16",
                "10.96.0.1/16 has host bits set: did you mean 10.96.0.0/16?",
            ),
            ("10.96.0.0/31", "has no address for a Service"),
            ("::ffff:10.96.0.0/112", "IPv4"),
            ("10.96.0.0/16,10.97.0.0/16", "are of the same family"),
            ("10.96.0.0/16,fd00::/108,10.97.0.0/16", "give one range"),
        ] {
            assert!(
                ranges(typed).is_err_and(|message| message.contains(rule)),
                "{typed}: {:?}",
                ranges(typed)
            );
        }
    }
}
