//! `trimtab-servicecidr-bootstrap`

fn main() -> std::process::ExitCode {
    trimtab_common::cli::main::<trimtab_servicecidr_bootstrap::Cli>()
}
