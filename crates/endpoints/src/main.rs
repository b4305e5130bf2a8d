//! `trimtab-endpoints`

fn main() -> std::process::ExitCode {
    trimtab_common::cli::main::<trimtab_endpoints::Cli>()
}
