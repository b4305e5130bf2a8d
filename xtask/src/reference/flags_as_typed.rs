//! What holds for every flag of all four binaries.

use clap::{Arg, ArgMatches, Command, Id, builder::Resettable};
use trimtab_common::cli;

use super::commands;

/// A good value, and whether its case is free. Names of objects and files have a case of their own.
fn sample(flag: &Arg) -> (String, bool) {
    if let Some(choice) = flag.get_possible_values().first() {
        return (choice.get_name().into(), true);
    }
    let (value, is_case_free) = match (flag.get_long(), flag.get_value_names().unwrap()[0].as_str())
    {
        (Some("controllers"), _) => (flag.get_default_values()[0].to_str().unwrap(), true),
        (_, "DURATION") => ("30s", true),
        (_, "N" | "PORT" | "PERCENT") => ("5", true),
        (_, "URL") => ("https://lb.example.net:6443", true),
        (_, "HOST:PORT") => ("localhost:8080", true),
        (_, "HOST") => ("lb.example.net", true),
        (_, "IP") => ("fd00::a", true),
        (_, "CIDR" | "CIDR[,CIDR]") => ("fd00:a::/108", true),
        (_, "FILTER") => ("debug", true),
        _ => ("name", false),
    };
    (value.into(), is_case_free)
}

fn variable(flag: &Arg) -> String {
    format!(
        "TRIMTAB_{}",
        flag.get_long().unwrap().to_uppercase().replace('-', "_")
    )
}

fn parse(command: &Command, args: &[String], environment: &[(String, String)]) -> ArgMatches {
    let args = [command.get_name()]
        .into_iter()
        .chain(args.iter().map(String::as_str));
    let environment = environment
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    cli::parse(command.clone(), args.map(Into::into), environment)
        .unwrap_or_else(|error| panic!("{error}"))
}

/// A command for each flag, those of subcommands too, without the rules on which flags go together.
fn alone(command: &Command) -> Vec<Command> {
    let flags = command
        .get_arguments()
        .filter(|flag| flag.get_long().is_some());
    let each = flags.map(|flag| {
        Command::new("trimtab").arg(
            flag.clone()
                .requires(Resettable::<Id>::Reset)
                .conflicts_with(Resettable::<Id>::Reset)
                .required(false),
        )
    });
    each.chain(command.get_subcommands().flat_map(alone))
        .collect()
}

#[test]
fn white_space_and_the_case_of_a_value_do_not_count() {
    let all: Vec<_> = commands().iter().flat_map(alone).collect();
    assert!(all.len() > 80, "only {} flags were found", all.len());
    for command in all {
        let flag = command.get_arguments().next().unwrap();
        if !flag.get_action().takes_values() {
            continue;
        }
        let long = flag.get_long().unwrap();
        let (clean, is_case_free) = sample(flag);
        let cased = if is_case_free {
            clean.to_uppercase()
        } else {
            clean
        };
        let typed = format!(" {cased} \r\n");
        let mut ways = vec![
            parse(&command, &[format!("--{long}={typed}")], &[]),
            parse(&command, &[], &[(variable(flag), typed.clone())]),
        ];
        if !flag.is_require_equals_set() {
            ways.push(parse(&command, &[format!("--{long}"), typed], &[]));
        }
        for matches in ways {
            let values = matches.get_raw(flag.get_id().as_str()).unwrap();
            let values: Vec<_> = values.map(|it| it.to_str().unwrap()).collect();
            assert_eq!(values.join(","), cased, "--{long}");
        }
    }
}

/// A new flag belongs in the list in `crates/common/src/cli/variables.rs`.
#[test]
fn no_binary_refuses_the_variable_of_another() {
    for owner in commands() {
        for flag in owner.get_arguments() {
            let environment = [(variable(flag), "value".to_owned())];
            for other in commands() {
                if other
                    .get_arguments()
                    .all(|it| it.get_long() != flag.get_long())
                {
                    parse(&other, &[], &environment);
                }
            }
        }
    }
}
