//! Reads the command line and the variables, as people and their files give them.

use std::{collections::BTreeMap, ffi::OsString};

use clap::{
    Arg, ArgAction, ArgMatches, Command,
    builder::{BoolishValueParser, TypedValueParser},
    error::ErrorKind,
    parser::ValueSource,
};

use super::{trimmed, variables};

/// Parses `args`, with a `TRIMTAB_*` variable from `environment` for each flag that they lack.
///
/// White space around a value does not count, nor does the case of a choice. clap could read the variables itself,
/// but only untrimmed, so they are turned into flags.
pub fn parse(
    command: Command,
    args: impl IntoIterator<Item = OsString>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<ArgMatches, clap::Error> {
    let command = ignoring_case(command).mut_args(naming_its_variable);
    let mut args: Vec<_> = args.into_iter().map(|arg| trimmed_argument(&arg)).collect();
    // Only --help and --version fail here. A flag that another requires may yet come from a variable.
    let typed = command
        .clone()
        .ignore_errors(true)
        .try_get_matches_from(&args)?;
    let variables = variables::settings(&command, environment)
        .map_err(|why| clap::Error::raw(ErrorKind::UnknownArgument, why))?;
    let after_program = args.len().min(1);
    args.splice(
        after_program..after_program,
        as_flags(&command, &typed, &variables)?,
    );
    command.try_get_matches_from(args)
}

fn as_flags(
    command: &Command,
    typed: &ArgMatches,
    variables: &BTreeMap<String, OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    let mut flags = Vec::new();
    for flag in command.get_arguments() {
        let Some(long) = flag.get_long() else {
            continue;
        };
        let name = variables::name_of(long);
        let Some(value) = variables.get(&name) else {
            continue;
        };
        if typed.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
            continue;
        }
        let mut text = OsString::from(format!("--{long}"));
        if matches!(flag.get_action(), ArgAction::SetTrue) {
            let is_on = BoolishValueParser::new()
                .parse_ref(command, None, value)
                .map_err(|_| {
                    clap::Error::raw(
                        ErrorKind::InvalidValue,
                        format!("{name} must be true or false"),
                    )
                })?;
            if !is_on {
                continue;
            }
        } else {
            text.push("=");
            text.push(value);
        }
        flags.push(text);
    }
    Ok(flags)
}

fn ignoring_case(command: Command) -> Command {
    command
        .mut_args(|flag| {
            let takes_values = flag.get_action().takes_values();
            flag.ignore_case(takes_values)
        })
        .mut_subcommands(ignoring_case)
}

fn naming_its_variable(flag: Arg) -> Arg {
    let (Some(long), Some(help)) = (flag.get_long(), flag.get_help()) else {
        return flag;
    };
    let help = format!("{help} [env: {}]", variables::name_of(long));
    flag.help(help)
}

fn trimmed_argument(arg: &OsString) -> OsString {
    match arg.to_str().and_then(|text| text.split_once('=')) {
        Some((flag, value)) if flag.starts_with("--") => format!("{flag}={}", value.trim()).into(),
        _ => trimmed(arg),
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

    use super::*;
    use crate::cli::SharedArgs;

    #[derive(Parser)]
    struct Cli {
        #[command(subcommand)]
        _command: Option<Sub>,
        #[arg(long)]
        once: bool,
        #[arg(long, requires = "once")]
        timeout: Option<u8>,
        #[command(flatten)]
        shared: SharedArgs,
    }

    #[derive(Subcommand)]
    enum Sub {
        Status,
    }

    fn read(args: &[&str], environment: &[(&str, &str)]) -> Result<Cli, String> {
        let args = ["trimtab"].iter().chain(args).map(Into::into);
        let environment = environment
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let matches =
            parse(Cli::command(), args, environment).map_err(|error| error.to_string())?;
        Ok(Cli::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn a_flag_replaces_its_variable_on_either_side_of_a_subcommand() {
        let variable = [("TRIMTAB_API_SERVER", "a:1, b:1\r\n")];
        for (args, expected) in [
            (&[][..], &["https://a:1", "https://b:1"][..]),
            (&["status"], &["https://a:1", "https://b:1"]),
            (&["--api-server=c:1", "status"], &["https://c:1"]),
            (&["status", "--api-server", "c:1"], &["https://c:1"]),
        ] {
            let servers = read(args, &variable).unwrap().shared.api_server;
            assert_eq!(
                servers.iter().map(ToString::to_string).collect::<Vec<_>>(),
                expected
            );
        }
        let overruled = read(&["status", "--dry-run"], &[("TRIMTAB_DRY_RUN", "maybe")]);
        assert!(overruled.unwrap().shared.dry_run);
    }

    #[test]
    fn a_switch_takes_true_or_false_from_its_variable() {
        let once = |value| read(&[], &[("TRIMTAB_ONCE", value)]).map(|it| it.once);
        assert_eq!(
            [" True\r\n", "false", "\n"].map(once),
            [Ok(true), Ok(false), Ok(false)]
        );
        assert!(
            once("maybe")
                .unwrap_err()
                .contains("TRIMTAB_ONCE must be true or false")
        );
        assert_eq!(
            read(&["--timeout= 3"], &[("TRIMTAB_ONCE", "1")])
                .unwrap()
                .timeout,
            Some(3)
        );
    }

    #[test]
    fn help_is_given_whatever_the_variables_are() {
        let help = read(&["--help"], &[("TRIMTAB_DRYRUN", "true")])
            .err()
            .unwrap();
        assert!(help.contains("TRIMTAB_DRY_RUN]"), "{help}");
    }
}
