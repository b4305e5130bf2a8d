//! The way from `main` to an exit status.

use std::{
    env,
    ffi::OsString,
    io::{self, Write as _},
    process::ExitCode,
};

use clap::{
    Arg, Command, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};
use clap_complete::Shell;
use tracing_subscriber::EnvFilter;

use super::{LogFormat, SharedArgs, parse};
use crate::{client::crypto_provider, text::one_line};

/// A binary's command line.
pub trait Program: Parser {
    /// The shared flags within it.
    fn shared(&self) -> &SharedArgs;

    /// The exit status of a failure, for commands that give 1 another meaning.
    fn failure(&self) -> ExitCode {
        ExitCode::FAILURE
    }

    /// Does what the command line asks.
    fn run(self) -> impl Future<Output = anyhow::Result<ExitCode>>;
}

/// The whole of a binary's `main`. Any failure is one line on standard error.
pub fn main<P: Program>() -> ExitCode {
    run::<P>(P::command(), env::args_os().collect())
}

/// As [`main`], for a `command` that parses as `P`'s own does.
pub fn run<P: Program>(command: Command, args: Vec<OsString>) -> ExitCode {
    let mut command = command.subcommand(completion());
    let parsed = parse(command.clone(), args, env::vars_os());
    if let Ok(matches) = &parsed
        && let Some(asked) = matches.subcommand_matches("completion")
        && let Some(&shell) = asked.get_one::<Shell>("SHELL")
    {
        let name = command.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, name, &mut script);
        print(String::from_utf8_lossy(&script).trim_end());
        return ExitCode::SUCCESS;
    }
    let program = match parsed.and_then(|matches| P::from_arg_matches(&matches)) {
        Ok(program) => program,
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            let mut text = error.to_string();
            // What stands before an `@` in a refused value may be a password.
            if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue)
                && let Some((_, host)) = value.rsplit_once('@')
            {
                text = text.replace(value, &format!("...@{host}"));
            }
            let mut paragraphs = text.split("\n\n");
            let cause = paragraphs.next();
            let nearest = paragraphs
                .find(|it| it.contains("tip: a similar") || it.contains("tip: some similar"));
            let words = cause
                .into_iter()
                .chain(nearest)
                .flat_map(str::split_whitespace);
            eprintln!("{}", words.collect::<Vec<_>>().join(" "));
            return ExitCode::from(2);
        }
    };
    start_logging(program.shared());
    let failure = program.failure();
    block_on(program.run()).unwrap_or_else(|error| {
        eprintln!("error: {}", one_line(&format!("{error:#}")));
        failure
    })
}

fn completion() -> Command {
    let shell = Arg::new("SHELL")
        .required(true)
        .value_parser(clap::value_parser!(Shell));
    Command::new("completion")
        .about("Print a shell's completion script")
        .arg(shell)
}

/// Prints a line of a command's result. A reader that has left, such as `head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let _ = crypto_provider().install_default();
    // The work is waiting on the network: one thread spends less and answers sooner than several.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn start_logging(args: &SharedArgs) {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(&args.log_level))
        .with_writer(io::stderr)
        .with_target(false);
    match args.log_format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
