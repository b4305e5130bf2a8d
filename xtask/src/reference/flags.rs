//! The flags, from the command lines' definitions.

use clap::{Arg, Args, Command};
use trimtab_common::cli::SharedArgs;

use super::{GENERATED, code, commands, section};
use crate::generated::File;

const HEADER: [&str; 3] = ["Flag", "Default", "Meaning"];

pub fn page() -> File {
    let shared = SharedArgs::augment_args(Command::new("shared"));
    let mut page = format!(
        "<!-- {GENERATED}. -->\n# Flags\n\nA flag that is not a subcommand's has a variable: `--api-server` is \
         `TRIMTAB_API_SERVER`, with commas between repeats.\n"
    );
    page += &section(
        "Every binary",
        HEADER,
        &shared.get_arguments().map(row).collect::<Vec<_>>(),
    );
    for command in commands() {
        describe(&mut page, &command, command.get_name(), &shared);
    }
    ("docs/reference/flags.md".into(), page)
}

fn describe(page: &mut String, command: &Command, title: &str, shared: &Command) {
    let own = command.get_arguments().filter(|flag| {
        shared
            .get_arguments()
            .all(|it| it.get_id() != flag.get_id())
    });
    let rows: Vec<_> = own.map(row).collect();
    if !rows.is_empty() {
        *page += &section(&code(title), HEADER, &rows);
    }
    for subcommand in command.get_subcommands() {
        describe(
            page,
            subcommand,
            &format!("{title} {}", subcommand.get_name()),
            shared,
        );
    }
}

fn row(flag: &Arg) -> [String; 3] {
    let takes_value = flag.get_action().takes_values();
    let choices = flag.get_possible_values();
    let value = if choices.is_empty() || flag.is_hide_possible_values_set() {
        flag.get_value_names().unwrap_or_default().join(" ")
    } else {
        choices
            .iter()
            .map(clap::builder::PossibleValue::get_name)
            .collect::<Vec<_>>()
            .join("|")
    };
    let usage = match flag.get_long() {
        None => value,
        Some(long) if !takes_value => format!("--{long}"),
        Some(long) if flag.is_require_equals_set() => format!("--{long}[={value}]"),
        Some(long) => format!("--{long} {value}"),
    };
    let defaults: Vec<_> = flag
        .get_default_values()
        .iter()
        .map(|it| it.to_string_lossy())
        .collect();
    [
        code(&usage),
        code(&defaults.join(",")),
        flag.get_help().map(ToString::to_string).unwrap_or_default(),
    ]
}
