//! The plugin's own command line.

use std::{ffi::OsString, process::ExitCode};

use clap::{Arg, Args, Command, CommandFactory, Parser, Subcommand};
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

/// Moves the flags that every subcommand takes behind the words, so that they may stand anywhere, as in kubectl.
pub fn put_words_first(args: Vec<OsString>) -> Vec<OsString> {
    let status = StatusArgs::augment_args(SharedArgs::augment_args(Command::new("flags")));
    let mut words = Vec::new();
    let mut flags = Vec::new();
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let typed = arg.to_string_lossy().into_owned();
        if !typed.starts_with('-') {
            words.push(arg);
            continue;
        }
        flags.push(arg);
        // The word after any other flag may be its value.
        let Some((flag, has_value)) = find_flag(&status, &typed) else {
            break;
        };
        if !has_value && flag.get_action().takes_values() && !flag.is_require_equals_set() {
            flags.extend(args.next());
        }
    }
    words.into_iter().chain(flags).chain(args).collect()
}

/// The flag that `typed` names, and whether its value is attached, as in `--context=a` and `-nshop`.
fn find_flag<'a>(command: &'a Command, typed: &str) -> Option<(&'a Arg, bool)> {
    let mut flags = command.get_arguments();
    if let Some(long) = typed.strip_prefix("--") {
        let name = long.split('=').next();
        Some((flags.find(|it| it.get_long() == name)?, long.contains('=')))
    } else {
        let letter = typed.chars().nth(1)?;
        Some((
            flags.find(|it| it.get_short() == Some(letter))?,
            typed.len() > 2,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_flags_may_stand_anywhere() {
        for (typed, expected) in [
            ("p endpoints -n shop diff", "p endpoints diff -n shop"),
            (
                "p endpoints -ojson -A status",
                "p endpoints status -ojson -A",
            ),
            (
                "p endpoints --timeout 1s adopt web",
                "p endpoints --timeout 1s adopt web",
            ),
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
            let args = put_words_first(typed.split(' ').map(OsString::from).collect());
            assert_eq!(args.join(" ".as_ref()), expected);
        }
    }
}
