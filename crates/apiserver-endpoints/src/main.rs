//! `trimtab-apiserver-endpoints`

fn main() -> std::process::ExitCode {
    trimtab_common::cli::main::<trimtab_apiserver_endpoints::Cli>()
}
