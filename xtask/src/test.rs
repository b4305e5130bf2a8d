//! Runs the tests, with the programs that they need.

use clap::builder::PossibleValuesParser;
use trimtab_lab::{suite::CONTROLLERS, tools};

use crate::{cargo, fetch, node, release, suites};

const PROGRAMS: [&str; 8] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubectl",
    "helm",
    "prometheus",
];

/// With one of these flags of the harness, the suites take turns, so that what they print can be read.
const SHOWS_OUTPUT: [&str; 4] = ["--nocapture", "--no-capture", "--show-output", "--list"];

#[derive(clap::Args)]
pub struct Args {
    /// One controller's cluster tests, the charts' or the plugin's. Four run only when named: `databases`, on real
    /// PostgreSQL and Redis; `release`, for images and
    /// `cargo install`; `node`, on an emulated Node; and `cluster-api`, with the real programs in the folder that `TRIMTAB_TEST_CAPI` names
    #[arg(long, value_parser = PossibleValuesParser::new(CONTROLLERS.into_iter().chain(["charts", "plugin", "databases", "release", "node", "cluster-api"])))]
    only: Option<String>,
    /// For the test harness: names to filter by, --nocapture, ...
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    harness: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let only = args.only.as_deref();
    let mut programs = PROGRAMS.to_vec();
    if only == Some("node") {
        programs.push("kubelet");
    }
    fetch::ensure_and_announce(&programs)?;
    match only {
        Some("release") => release::ensure()?,
        Some("node") => node::prepare()?,
        Some("cluster-api") => fetch::announce_cluster_api()?,
        _ => {}
    }

    let shows_output = args.harness.iter().any(|it| SHOWS_OUTPUT.contains(&&**it));
    if only.is_none() && !shows_output {
        if !suites::run_all(&args.harness)? {
            // The totals stay the last line.
            std::process::exit(1);
        }
        return Ok(());
    }
    let mut command = suites::cargo_test();
    command.args(only.iter().flat_map(|only| ["--test", only]));
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Tests mostly wait, so two cores carry several; but Cluster API's programs keep a core busy for each.
        let threads = if only == Some("cluster-api") {
            "2"
        } else {
            "6"
        };
        command.env("RUST_TEST_THREADS", threads);
    }
    // Each test runs in its own crate's folder, where a relative path would lead elsewhere.
    for variable in ["TRIMTAB_TEST_CAPI", "TRIMTAB_TEST_CAPI_CRDS"] {
        command.envs(tools::folder_in(variable).map(|folder| (variable, folder)));
    }
    cargo::finish(command.arg("--").args(&args.harness))
}
