//! The flags that every binary takes, and the way from `main` to an exit status.

use std::{
    io::{self, Write as _},
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::{
    Arg, ArgAction, Args, Command, Parser, ValueEnum,
    builder::BoolishValueParser,
    error::{ContextKind, ContextValue},
};
use clap_complete::Shell;
use tracing_subscriber::EnvFilter;

use crate::{client::ServerUrl, text::one_line};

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
    let mut command = with_variables(P::command()).subcommand(completion());
    let parsed = command.try_get_matches_from_mut(std::env::args_os());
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
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            let mut text = error.to_string();
            // What stands before an `@` in a refused value may be a password.
            if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue)
                && let Some((_, host)) = value.rsplit_once('@')
            {
                text = text.replace(value, &format!("...@{host}"));
            }
            let cause = text.split("\n\n").next().unwrap_or_default();
            eprintln!("{}", cause.split_whitespace().collect::<Vec<_>>().join(" "));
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

/// The names of `values`, as a flag takes them: with commas between.
pub fn list_of<T: ValueEnum>(values: &[T]) -> String {
    let known = values.iter().filter_map(T::to_possible_value);
    let names: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
    names.join(",")
}

/// Prints a line of a command's result. A reader that has left, such as `head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    #[expect(
        deprecated,
        reason = "the other provider adds a large C build, for key exchanges that few API servers offer"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The work is waiting on the network: one thread spends less and answers sooner than several.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Gives each of the controller's flags its `TRIMTAB_*` variable. An empty variable counts as unset.
fn with_variables(command: Command) -> Command {
    command.mut_args(|flag: Arg| {
        let Some(long) = flag.get_long() else {
            return flag;
        };
        let variable = format!("TRIMTAB_{}", long.to_uppercase().replace('-', "_"));
        if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
            return flag;
        }
        flag.env(variable).hide_env_values(true)
    })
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

/// Parses a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.len() <= 63 && !text.contains('.') && crate::names::is_object_name(text) {
        Ok(text.to_owned())
    } else {
        Err("a namespace is 1 to 63 lower-case letters, digits and inner dashes")
    }
}

/// Parses a duration as people write it: `0`, `90s`, `1m30s`, `1.5h`. At most a year.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(24 * 366);
    // humantime panics on a sum that just overflows, so it is given one term at a time.
    let is_in_number = |it: char| it.is_ascii_digit() || it == '.' || it.is_whitespace();
    let mut rest = text.trim();
    let mut total = Duration::ZERO;
    loop {
        let unit = rest.trim_start_matches(is_in_number);
        let next = unit.trim_start_matches(|it: char| !it.is_ascii_digit());
        let term = humantime::parse_duration(&rest[..rest.len() - next.len()]);
        total = total.saturating_add(
            term.map_err(|error| format!("expected a duration such as 30s or 10m: {error}"))?,
        );
        if total > YEAR {
            return Err("a duration is at most a year".into());
        }
        if next.is_empty() {
            return Ok(total);
        }
        rest = next;
    }
}

/// Parses one name in a comma-separated list, where people also put spaces.
pub fn listed<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(T::to_possible_value);
        format!(
            "expected any of {}",
            names
                .map(|name| name.get_name().to_owned())
                .collect::<Vec<_>>()
                .join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        for (text, millis) in [
            ("0", 0),
            (" 90s ", 90_000),
            ("1m30s", 90_000),
            ("1 min 30 sec", 90_000),
            ("1.5h", 5_400_000),
            ("1s 1000ms", 2000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn no_duration_panics() {
        for text in [
            "",
            "s",
            "10",
            "18446744073709551615s 1000ms",
            "18446744073709551615.9999999999s",
            "200d 200d",
            "1é",
            "-1s",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
