//! `trimtab-machinedeployment`

fn main() -> std::process::ExitCode {
    trimtab_common::cli::main::<trimtab_machinedeployment::Cli>()
}
