//! A short tour of each controller on real etcd and kube-apiserver processes.

mod apiserver_endpoints;
mod endpoints;
mod keep;
mod machinedeployment;
mod servicecidr;

use std::time::{Duration, Instant};

use anyhow::bail;
use trimtab_lab::{Cluster, Controller, Options, network};

use crate::{cargo, fetch};

#[derive(clap::Args)]
pub struct Args {
    /// Stay up afterwards, for docs/tutorial.md or to play with
    #[arg(long)]
    keep: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if network::is_private() {
        apiserver_endpoints::show();
        return Ok(());
    }
    fetch::ensure_and_announce(&["etcd", "kube-apiserver", "kubectl"])?;
    if args.keep {
        fetch::ensure(&["kube-controller-manager"])?;
    }
    // Taken before the build, which may replace this program and so lose its path.
    let mut in_private_network = network::private_self();
    cargo::build(false)?;
    println!("Starting etcd and kube-apiserver on loopback...");
    let started = Instant::now();
    let cluster = Cluster::start_with(Options {
        service_range: servicecidr::TINY_RANGE.into(),
        ..Options::default()
    });
    println!(
        "Ready after {:.1?}. Each line below is an action, the time since it, and what came of it.",
        started.elapsed()
    );

    let endpoints = endpoints::show(&cluster);
    let _others = (
        servicecidr::show(&cluster),
        machinedeployment::show(&cluster),
    );
    // That controller checks the addresses that it publishes, which cannot be loopback ones.
    if let Err(error) = cargo::finish(in_private_network.arg("demo")) {
        bail!("the last scene needs `unshare`, `ip` and unprivileged user namespaces: {error}");
    }

    if !args.keep {
        println!("\nDone. `cargo xtask demo --keep` leaves the cluster up to play with.");
        return Ok(());
    }
    keep::run(&cluster, &endpoints)
}

/// Announces a controller and starts it.
fn start(cluster: &Cluster, name: &str, purpose: &str, args: &[&str]) -> Controller {
    println!("\n== {name}: {purpose}\n");
    let controller = Controller::start(cargo::binary(name), &cluster.kubeconfig(name), args);
    controller.wait_until("lead", || controller.leads());
    controller
}

/// Prints one line of a scene: what was done, how long the controller took, and what came of it.
fn say(action: &str, delay: Duration, result: &str) {
    let delay = if delay.as_secs() == 0 {
        format!("{:.1} ms", delay.as_secs_f64() * 1e3)
    } else {
        format!("{:.1} s", delay.as_secs_f64())
    };
    println!("  {action:34} {delay:>9}   {result}");
}
