//! Benchmarks. Each runs Trimtab and its upstream peer one after the other, on one cluster.

mod apiserver_endpoints;
mod cluster_api;
mod control_plane;
mod cut_over;
mod endpoints;
mod guarded_clusters;
mod hard_cases;
mod leader_death;
mod lost_requests;
mod machinedeployment;
mod node_death;
mod planner;
mod policies;
mod population;
mod primary;
mod rates;
mod safeguards;
mod servicecidr;
mod stage;
mod wide_endpoints;

use std::{os::unix::process::CommandExt, process::Command};

use clap::{ValueEnum, builder::RangedU64ValueParser};
use trimtab_lab::{capi, network};

use crate::{cargo, fetch};

#[derive(clap::Args)]
pub struct Args {
    /// Which benchmarks to run. Default: all
    benchmarks: Vec<Benchmark>,
    /// The sizes of cluster for `control-plane`, `endpoints` and `hard-cases`, in Pods
    #[arg(long, value_delimiter = ',', default_value = "6000", value_parser = clap::value_parser!(u32).range(3000..=150_000))]
    pods: Vec<u32>,
    /// The sizes of cluster for `planner`, in Pods
    #[arg(long, value_delimiter = ',', default_value = "15000,150000,1500000", value_parser = RangedU64ValueParser::<usize>::from(3000..=3_000_000))]
    planner_pods: Vec<usize>,
    /// Readiness changes for each contender
    #[arg(long, default_value_t = 900, value_parser = clap::value_parser!(u32).range(10..=3000))]
    changes: u32,
    /// How often to measure each figure, where a table gives a median and a spread
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=99))]
    runs: u32,
    /// The sizes of fleet for `machinedeployment`, in Machines
    #[arg(long, value_delimiter = ',', default_value = "500,2000", value_parser = RangedU64ValueParser::<usize>::from(10..=20_000))]
    machines: Vec<usize>,
    /// Leave upstream out, for profiling
    #[arg(long)]
    alone: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// Requests lost as a Node is cut off, beside stock kube-controller-manager; and the cost of checking 5,000 Nodes
    NodeDeath,
    /// The time for writes to reach a new primary of Patroni and of Redis, beside HAProxy. It needs those installed
    Primary,
    /// All of kube-controller-manager, beside the rest of it with Trimtab
    ControlPlane,
    /// Delay against the rate of change. It draws docs/images/delay.svg
    Rates,
    /// Requests lost through kube-proxy as Pods that stop at once are rolled, beside stock kube-controller-manager
    LostRequests,
    /// The delay and the requests lost as a leader is killed or frozen, beside stock kube-controller-manager; and `release --all`
    LeaderDeath,
    /// Memory, CPU, start and delay beside kube-controller-manager
    Endpoints,
    /// Six cases that are hard on an endpoints controller, beside kube-controller-manager
    HardCases,
    /// Other Services' delay while one Endpoints needs 5,000 slices
    WideEndpoints,
    /// EndpointPolicies: the delay of a switch, and the memory for 1,000
    Policies,
    /// The endpoints cache and planner alone, at sizes that no API server here holds
    Planner,
    /// The time for a dead API server to leave, beside kube-apiserver's own reconciler
    ApiserverEndpoints,
    /// Requests through kube-proxy as kube-controller-manager stops, and as an API server is killed
    CutOver,
    /// Memory with 100,000 IPAddresses, and the time to add a block
    Servicecidr,
    /// Rolling many Machines on the simulated provider; and with `TRIMTAB_TEST_CAPI` set, real clusters beside Cluster API's manager
    Machinedeployment,
    /// Memory, writes, the cost of an event and of admission, with 100 and 1,000 guarded deployments
    Safeguards,
    /// Memory and writes with 1,000 guarded Clusters of five deployments
    GuardedClusters,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        // The measuring side competes for the same cores, so it is optimised too.
        fetch::ensure_and_announce(&[
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-proxy",
            "kubectl",
        ])?;
        cargo::build(true)?;
        return Err(Command::new(cargo::built("xtask", true))
            .args(std::env::args_os().skip(1))
            .exec()
            .into());
    }
    let chosen = if args.benchmarks.is_empty() {
        Benchmark::value_variants()
    } else {
        &args.benchmarks
    };
    for benchmark in chosen {
        match benchmark {
            Benchmark::NodeDeath if network::is_private() => node_death::run(args.runs),
            Benchmark::NodeDeath => in_private_network("node-death", args)?,
            Benchmark::Primary if network::is_private() => primary::run(args.runs),
            Benchmark::Primary => in_private_network("primary", args)?,
            Benchmark::ControlPlane => control_plane::run(args)?,
            Benchmark::Rates => rates::run(args.runs)?,
            Benchmark::LostRequests if network::is_private() => lost_requests::run(args.runs)?,
            Benchmark::LostRequests => in_private_network("lost-requests", args)?,
            Benchmark::LeaderDeath if network::is_private() => leader_death::run(args.runs),
            Benchmark::LeaderDeath => in_private_network("leader-death", args)?,
            Benchmark::Endpoints => endpoints::run(args)?,
            Benchmark::HardCases => hard_cases::run(args)?,
            Benchmark::WideEndpoints => wide_endpoints::run(args.runs)?,
            Benchmark::Policies if network::is_private() => policies::run(args.runs),
            Benchmark::Policies => in_private_network("policies", args)?,
            Benchmark::Planner if chosen.len() == 1 => planner::run(&args.planner_pods, args.runs)?,
            // It measures its own process, in which another benchmark would have left free heap.
            Benchmark::Planner => {
                let sizes = args
                    .planner_pods
                    .iter()
                    .map(|it| format!("--planner-pods={it}"));
                let runs = format!("--runs={}", args.runs);
                let mut alone = Command::new(std::env::current_exe()?);
                cargo::finish(alone.args(["bench", "planner", &runs]).args(sizes))?;
            }
            Benchmark::ApiserverEndpoints if network::is_private() => apiserver_endpoints::run(),
            Benchmark::ApiserverEndpoints => in_private_network("apiserver-endpoints", args)?,
            Benchmark::CutOver if network::is_private() => cut_over::run(),
            Benchmark::CutOver => in_private_network("cut-over", args)?,
            Benchmark::Safeguards => safeguards::run(args.runs),
            Benchmark::GuardedClusters => guarded_clusters::run(args.runs),
            Benchmark::Servicecidr => servicecidr::run(args.runs),
            Benchmark::Machinedeployment if network::is_private() => cluster_api::run(args.runs),
            Benchmark::Machinedeployment => {
                machinedeployment::run(&args.machines, args.runs);
                if capi::folder().is_some() && !args.alone {
                    fetch::announce_cluster_api()?;
                    in_private_network("machinedeployment", args)?;
                } else {
                    eprintln!(
                        "Cluster API's manager was not run. That takes TRIMTAB_TEST_CAPI, and no --alone."
                    );
                }
            }
        }
    }
    Ok(())
}

fn in_private_network(benchmark: &str, args: &Args) -> anyhow::Result<()> {
    let runs = format!("--runs={}", args.runs);
    cargo::finish(network::private_self().args(["bench", benchmark, &runs]))
}
