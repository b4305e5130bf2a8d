//! Runs the tests, with the programs that they need.

use clap::builder::PossibleValuesParser;
use trimtab_lab::suite::CONTROLLERS;

use crate::{cargo, fetch, node};

#[derive(clap::Args)]
pub struct Args {
    /// One controller's cluster tests, or the charts'. Three run only when named: `release`, for images and
    /// `cargo install`; `node`, on an emulated Node; and `cluster-api`, with the real programs in the folder that `TRIMTAB_TEST_CAPI` names
    #[arg(long, value_parser = PossibleValuesParser::new(CONTROLLERS.into_iter().chain(["charts", "release", "node", "cluster-api"])))]
    only: Option<String>,
    /// For the test harness: names to filter by, --nocapture, ...
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    harness: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    fetch::ensure(&[
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-proxy",
        "kubectl",
        "helm",
        "prometheus",
    ])?;
    if args.only.as_deref() == Some("node") {
        fetch::ensure(&["kubelet", "kube-scheduler"])?;
        node::prepare()?;
    }
    // Always the whole workspace: a single package would resolve other features, and build everything again.
    let mut command = cargo::command(&["test", "--workspace", "--locked", "--no-fail-fast"]);
    if let Some(only) = &args.only {
        command.args(["--test", only]);
    }
    // Tests mostly wait, so two cores carry four; and each may start a control plane, so many cores no more.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", "4");
    }
    cargo::finish(command.arg("--").args(&args.harness))
}
