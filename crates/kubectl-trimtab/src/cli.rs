//! The plugin's own command line.

use std::{ffi::OsString, process::ExitCode};

use clap::{Args, Command, CommandFactory, Parser, Subcommand};
use trimtab_common::{
    cli::{Program, SharedArgs},
    command::{Namespaces, Output},
};

use crate::{controllers::Controller, status};

pub const NAME: &str = "kubectl trimtab";
/// Short for `machinedeployment rollout`.
pub const ROLLOUT: &str = "rollout";

/// Inspect and steer Trimtab's controllers.
#[derive(Parser)]
#[command(name = "kubectl-trimtab", version, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Own,
    #[command(flatten)]
    shared: SharedArgs,
}

#[derive(Subcommand)]
enum Own {
    /// Show the status of each controller that the cluster has. Exit status: the highest of theirs
    Status(StatusArgs),
}

#[derive(Args)]
struct StatusArgs {
    // Each controller's `status` is given it.
    #[command(flatten)]
    _namespaces: Namespaces,
    #[command(flatten)]
    output: Output,
}

impl Program for Cli {
    fn shared(&self) -> &SharedArgs {
        &self.shared
    }

    fn failure(&self) -> ExitCode {
        ExitCode::from(2)
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        let Own::Status(args) = self.command;
        status::run(&self.shared, args.output).await
    }
}

/// Every subcommand, for the help and for completion. Only `status` is parsed with it.
pub fn tree() -> Command {
    let machines = Controller::MachineDeployment.command();
    let namespace = machines
        .get_arguments()
        .filter(|it| it.get_id() == "namespace");
    let rollout = machines.find_subcommand(ROLLOUT).cloned();
    Cli::command()
        .subcommands(rollout.map(|it| it.args(namespace.cloned())))
        .subcommands(Controller::ALL.map(Controller::command))
}

/// Moves any flags that stand before the first word to just after the subcommand, so that they count for that.
pub fn put_first_word_first(args: &mut [OsString]) {
    let status = StatusArgs::augment_args(SharedArgs::augment_args(Command::new("flags")));
    let takes_next_word = |arg: &OsString| {
        status.get_arguments().any(|flag| {
            let long = flag.get_long().map(|it| format!("--{it}"));
            let short = flag.get_short().map(|it| format!("-{it}"));
            let is_named = long.into_iter().chain(short).any(|it| *arg == *it);
            is_named && flag.get_action().takes_values() && !flag.is_require_equals_set()
        })
    };
    let is_flag = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"-");
    let Some((_, typed)) = args.split_first_mut() else {
        return;
    };
    let mut flags = 0;
    while let Some(flag) = typed.get(flags).filter(|it| is_flag(it)) {
        flags += 1 + usize::from(takes_next_word(flag));
    }
    if flags < typed.len() {
        let words = typed[flags..].iter().take_while(|it| !is_flag(it)).count();
        typed[..flags + words].rotate_left(flags);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_may_stand_before_the_first_word() {
        for (typed, expected) in [
            ("p endpoints -n shop diff", "p endpoints -n shop diff"),
            (
                "p -n shop endpoints diff -o json",
                "p endpoints diff -n shop -o json",
            ),
            (
                "p --context endpoints status",
                "p status --context endpoints",
            ),
            (
                "p --dry-run --context=a rollout approve md",
                "p rollout approve md --dry-run --context=a",
            ),
            ("p --context", "p --context"),
            ("p --help", "p --help"),
        ] {
            let mut args: Vec<_> = typed.split(' ').map(OsString::from).collect();
            put_first_word_first(&mut args);
            assert_eq!(args.join(" ".as_ref()), expected);
        }
    }
}
